"""What a rewrite would do to the file's size."""

from collections import Counter

from tflite_post.ir import Buffer, Model, Op, Tensor
from tflite_post.rewrite.change import Change

# Typical sizes of a table with its vectors, and its place in a list.
_OP, _TENSOR, _BUFFER = 48, 32, 24
_NEW_NAME_LENGTH = 14
_UNCERTAINTY = 128  # a smaller rise is left to the measurement of the whole file


class SizeModel:
    """Counts the users of each buffer: equal ones are stored once, so only the last frees it."""

    def __init__(self, model: Model) -> None:
        constants = {t for op in model.ops() for t in op.inputs if t and t.data is not None}
        self._users: Counter[Buffer | None] = Counter(tensor.data for tensor in constants)

    def rise(self, change: Change) -> int:
        """The bytes that a change surely adds."""
        growth = self._growth(change)
        return growth if growth > _UNCERTAINTY else 0

    def record(self, change: Change) -> int:
        """For a change that is about to be committed. Returns the bytes that it adds."""
        growth = self._growth(change)
        self._users.update(_new_users(change))
        return growth

    def _growth(self, change: Change) -> int:
        total = sum(map(_op_size, change.new_ops)) - sum(map(_op_size, change.old_ops))
        total += sum(map(_size, change.new_tensors)) - sum(map(_size, change.old_tensors))
        for buffer, added in _new_users(change).items():
            users = self._users[buffer]
            total += (len(buffer) + _BUFFER) * ((users + added > 0) - (users > 0))
        return total


def _new_users(change: Change) -> dict[Buffer, int]:
    users: dict[Buffer, int] = {}
    for tensors, step in (change.new_tensors, 1), (change.old_tensors, -1):
        for tensor in tensors:
            if tensor.data is not None:
                users[tensor.data] = users.get(tensor.data, 0) + step
    return users


def _op_size(op: Op) -> int:
    return _OP + len(op.extras.custom_options or ())


def _size(tensor: Tensor) -> int:
    name = len(tensor.name) if tensor.readers or tensor.name else _NEW_NAME_LENGTH
    return _TENSOR + name + (len(tensor.quant.raw_scales) if tensor.quant else 0)
