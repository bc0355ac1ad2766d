"""Which tensors may share bytes while both are in use. Only a memory plan can arrange that."""

import math
from collections.abc import Iterator, Mapping, Sequence

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.operands import ints
from tflite_post.passes.memory.lifetimes import ALIGNMENT, Life

Owner = Tensor | Op
Block = dict[Owner, int]
"""Tensors that lie at fixed distances from each other, with the offset of each."""

_IN_PLACE = kinds.RELUS | kinds.kinds("ADD HARD_SWISH LEAKY_RELU LOGISTIC MUL SUB TANH")


def overwritable(op: Op) -> list[Tensor]:
    """The inputs that its result may replace, since the kernel is done with each element first."""
    if op.is_opaque or op.kind not in _IN_PLACE:
        return []
    alike = (op.out.stored_shape, op.out.dtype)
    return [t for t in op.operands if (t.stored_shape, t.dtype) == alike and not t.is_constant]


def copies(op: Op) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Each part, whole and offset where an op only copies one run of bytes to or from another."""
    if op.is_opaque or op.kind not in ("RESHAPE", "SLICE", "CONCATENATION"):
        return
    sources = op.operands if op.kind == "CONCATENATION" else op.operands[:1]
    if any(tensor.encoding != op.out.encoding for tensor in sources):
        return
    if op.kind == "RESHAPE":
        yield op.out, op.input(0), 0
    elif op.kind == "SLICE" and (offset := _slice_offset(op)) is not None:
        yield op.out, op.input(0), offset
    elif op.kind == "CONCATENATION" and math.prod(op.out.stored_shape[: op.options["axis"]]) == 1:
        offset = 0
        for part in op.operands:
            yield part, op.out, offset
            offset += part.nbytes


def _slice_offset(op: Op) -> int | None:
    """Where in its input a slice starts, if it is one run of bytes."""
    x, begins = op.input(0), ints(op.input(1))
    sizes = zip(x.stored_shape, op.out.stored_shape, strict=False)
    cut = [axis for axis, (whole, part) in enumerate(sizes) if whole != part]
    if not begins or len(cut) != 1 or math.prod(x.stored_shape[: cut[0]]) != 1:
        return None
    return x.nbytes // x.stored_shape[cut[0]] * begins[cut[0]]


def blocks(
    graph: Graph, ops: Sequence[Op], lives: Mapping[Owner, Life], shares: bool
) -> list[Block]:
    sharing = _Sharing(lives)
    joined = {tensor for op in ops if op.kind == "CONCATENATION" for tensor in op.operands}
    for step, op in enumerate(ops if shares else (), 1):
        # A slice that goes into a concatenation is better copied straight to its place there.
        if op.kind != "SLICE" or op.out not in joined:
            for part, whole, offset in copies(op):
                sharing.try_view(part, whole, offset)
        inner = [tensor for tensor in overwritable(op) if graph not in tensor.readers]
        spent = [tensor for tensor in inner if sharing.is_spent(tensor, step)]
        if spent and op.out in lives:
            sharing.join(op.out, max(spent, key=sharing.is_whole_block), 0)
    return list({id(block): block for block in sharing.home.values()}.values())


class _Sharing:
    def __init__(self, lives: Mapping[Owner, Life]) -> None:
        self.lives = lives
        self.home: dict[Owner, Block] = {owner: {owner: 0} for owner in lives}

    def join(self, part: Tensor, whole: Tensor, offset: int) -> None:
        block, moved = self.home[whole], self.home[part]
        block.update({member: at + block[whole] + offset for member, at in moved.items()})
        self.home.update(dict.fromkeys(moved, block))

    def try_view(self, part: Tensor, whole: Tensor, offset: int) -> None:
        if part not in self.home or whole not in self.home or self.home[part] is self.home[whole]:
            return
        ends_aligned = not part.nbytes % ALIGNMENT or part.nbytes == whole.nbytes
        if not offset % ALIGNMENT and ends_aligned and self.is_whole_block(part):
            self.join(part, whole, offset)

    def is_whole_block(self, tensor: Tensor) -> bool:
        """Whether all that is tied to a tensor lies within it."""
        block, size = self.home[tensor], self.lives[tensor].size
        return not block[tensor] and all(at + self.lives[m].size <= size for m, at in block.items())

    def is_spent(self, tensor: Tensor, step: int) -> bool:
        """Whether the op at `step` is the last to read these bytes, and only as this tensor."""
        if tensor not in self.home or self.lives[tensor].last > step:
            return False
        block = self.home[tensor]
        start, stop = block[tensor], block[tensor] + self.lives[tensor].size
        others = (m for m, at in block.items() if at < stop and start < at + self.lives[m].size)
        return all(member is tensor or self.lives[member].last < step for member in others)
