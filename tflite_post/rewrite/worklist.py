"""Which ops the local rules must look at again."""

from collections.abc import Iterable

from tflite_post.ir import Op, Tensor


class Worklist:
    """A rule looks back from an op. Where none matched, only a change up to that op can help."""

    def __init__(self) -> None:
        self._clock = 0
        self._settled: dict[Op, int] = {}
        self._changed: dict[Tensor | None, int] = {}  # it, or anything before it

    def settle(self, op: Op) -> None:
        """No rule matches here now."""
        self._settled[op] = self._clock

    def touch(self, tensors: Iterable[Tensor]) -> None:
        """These have another producer, or other readers."""
        self._clock += 1
        self._changed.update(dict.fromkeys(tensors, self._clock))

    def is_due(self, op: Op) -> bool:
        """Ask in running order, since each answer hands the time of the last change on."""
        changed, latest = self._changed, 0
        for tensor in op.inputs + op.outputs:
            if tensor in changed and changed[tensor] > latest:
                latest = changed[tensor]
        for tensor in op.outputs if latest else ():
            changed[tensor] = latest
        return latest > self._settled.get(op, -1)
