"""What a rewrite would do to the file's size."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from tflite_post.ir import Buffer, Model, Op, Tensor

# Typical sizes of a table with its vectors, and its place in a list.
_OP, _TENSOR, _BUFFER = 48, 32, 24
NEW_NAME_LENGTH = 14


class SizeModel:
    """Counts the users of each buffer: equal ones are stored once, so only the last frees it."""

    def __init__(self, model: Model) -> None:
        constants = {t for op in model.ops() for t in op.inputs if t and t.data is not None}
        self._users: Counter[Buffer | None] = Counter(tensor.data for tensor in constants)

    def growth(
        self,
        ops: tuple[Collection[Op], Collection[Op]],
        tensors: tuple[Collection[Tensor], Collection[Tensor]],
    ) -> int:
        """Each pair is what comes and what goes."""
        total = sum(map(_op_size, ops[0])) - sum(map(_op_size, ops[1]))
        total += sum(map(_size, tensors[0])) - sum(map(_size, tensors[1]))
        for buffer, change in _changes(*tensors).items():
            users = self._users[buffer]
            total += (len(buffer) + _BUFFER) * ((users + change > 0) - (users > 0))
        return total

    def record(self, added: Iterable[Tensor], dropped: Iterable[Tensor]) -> None:
        for buffer, change in _changes(added, dropped).items():
            self._users[buffer] += change


def _changes(added: Iterable[Tensor], dropped: Iterable[Tensor]) -> dict[Buffer, int]:
    changes: dict[Buffer, int] = defaultdict(int)
    for tensors, step in (added, 1), (dropped, -1):
        for tensor in tensors:
            if tensor.data is not None:
                changes[tensor.data] += step
    return changes


def _op_size(op: Op) -> int:
    return _OP + len(op.extras.custom_options or ())


def _size(tensor: Tensor) -> int:
    name = len(tensor.name) if tensor.readers or tensor.name else NEW_NAME_LENGTH
    return _TENSOR + name + (len(tensor.quant.raw_scales) if tensor.quant else 0)
