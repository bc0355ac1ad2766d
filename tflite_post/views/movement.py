"""Ops that move elements about."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar

from tflite_post.ir import Op, Shape, Tensor, is_static
from tflite_post.ops import kinds as families
from tflite_post.ops.operands import ints, slice_index
from tflite_post.rewrite import Trail, View

_TO_THE_END = 2**31 - 1  # how converters spell an open bound


class Movement(View):
    """An op that keeps its quantization, between tensors of known rank."""

    before: Shape
    after: Shape

    def parse(self) -> bool:
        if self.x.shape is None or self.out.shape is None:
            return False
        self.before, self.after = self.x.shape, self.out.shape
        return self.x.encoding == self.out.encoding and not self.x.is_per_channel


class Transpose(Movement):
    kinds = ("TRANSPOSE",)

    def parse(self) -> bool:
        if not super().parse() or (perm := ints(self.op.input(1))) is None:
            return False
        self.order = tuple(axis % len(perm) for axis in perm)
        return True


class Pad(Movement):
    """PAD, PADV2 or MIRROR_PAD by known `amounts`: a pair for each axis."""

    kinds: ClassVar[Collection[str]] = ("PAD", "PADV2", "MIRROR_PAD")

    def parse(self) -> bool:
        if not super().parse() or (flat := ints(self.op.input(1))) is None:
            return False
        self.amounts = list(zip(flat[::2], flat[1::2], strict=True))
        return True

    @property
    def zero(self) -> int:
        return self.out.quant.zero_point if self.out.quant and self.out.is_quantized else 0

    @property
    def fill(self) -> float | None:
        """The stored number that it adds, if it adds a known one."""
        operand = self.op.optional_input(2)
        if operand is None:
            return None if self.op.kind == "MIRROR_PAD" else self.zero
        value = operand.value
        return value.item() if value is not None and value.size == 1 else None


class Slice(Movement):
    """SLICE or STRIDED_SLICE without new axes. `index` has an int or a slice for each axis."""

    kinds = ("SLICE", "STRIDED_SLICE")

    def parse(self) -> bool:
        index = slice_index(self.op, len(self.before)) if super().parse() else None
        self.index = index or ()
        return index is not None and None not in index

    def cells(self, axis: int) -> range | None:
        """The indexes that it takes along an axis of known size."""
        if self.before[axis] == -1:
            return None
        taken = range(self.before[axis])[self.index[axis]]
        return taken if isinstance(taken, range) else range(taken, taken + 1)

    @property
    def cut_axes(self) -> list[int]:
        """The axes of which it may take less than all, or all in another order."""
        pairs = enumerate(zip(self.index, self.before, strict=True))
        return [axis for axis, (item, size) in pairs if not _takes_all(item, size)]


def _takes_all(item: int | slice, size: int) -> bool:
    if isinstance(item, int):
        return size == 1
    cells = range(_TO_THE_END if size == -1 else size)
    return cells[item] == cells


class Join(View):
    """CONCATENATION or PACK along `axis`, of parts that share its quantization."""

    kinds: ClassVar[Collection[str]] = ("CONCATENATION", "PACK")

    def parse(self) -> bool:
        self.parts = self.op.operands
        if not self.out.shape or self.op.options.get("fused_activation_function"):
            return False
        self.axis: int = self.op.options["axis"] % self.out.rank
        return all(part.encoding == self.out.encoding for part in self.parts)

    def size(self, part: Tensor) -> int:
        return 1 if self.op.kind == "PACK" else part.dims[self.axis]


class Concatenation(Join):
    kinds = ("CONCATENATION",)


class Reduction(View):
    kinds: ClassVar[Collection[str]] = families.REDUCTIONS

    def parse(self) -> bool:
        axes = ints(self.op.input(1))
        if axes is None or not self.x.shape:
            return False
        self.before: Shape = self.x.shape
        self.axes = sorted({axis % len(self.before) for axis in axes})
        self.keeps_axes = bool(self.op.options["keep_dims"])
        return True


def inverse_of(perm: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes a transpose."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def keeps_order(shape: Shape, perm: Sequence[int]) -> bool:
    """Whether a transpose by `perm` moves only axes of size 1."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _transposes_nothing(op: Op) -> bool:
    transpose = Transpose.of(op)
    return transpose is not None and keeps_order(transpose.before, transpose.order)


def _slices_nothing(op: Op) -> bool:
    x = op.input(0)
    if (index := slice_index(op, x.rank)) is None:
        return False
    return all(map(_takes_all, [item for item in index if item is not None], x.dims))


def _gathers_all(op: Op) -> bool:
    size = op.input(0).dims[op.options["axis"]]
    indexes = op.input(1)
    fits = is_static(indexes.shape) and math.prod(indexes.shape) == size
    return fits and not op.options["batch_dims"] and ints(indexes) == list(range(size))


def _keeps_count(op: Op) -> bool:
    """For ops that can only add elements, or only merge them."""
    before, after = op.input(0).shape, op.out.shape
    return is_static(before) and is_static(after) and math.prod(before) == math.prod(after)


def _reduces_nothing(op: Op) -> bool:
    reduction = Reduction.of(op)
    return reduction is not None and all(reduction.before[axis] == 1 for axis in reduction.axes)


def _pools_nothing(op: Op) -> bool:
    window = ("filter_height", "filter_width", "stride_h", "stride_w")
    return all(op.options[field] == 1 for field in window)


def _resizes_nothing(op: Op) -> bool:
    before, after = op.input(0).dims, op.out.dims
    # With both flags, the kernel rounds the middle of each cell up to the next one.
    shifts = op.options["align_corners"] and op.options["half_pixel_centers"]
    return before[1:3] == after[1:3] and is_static(before[1:3]) and not shifts


def _all_are(number: int) -> Callable[[Op], bool]:
    return lambda op: set(ints(op.input(1)) or ()) == {number}


_CHANGES_NOTHING: dict[str, Callable[[Op], bool]] = {
    **dict.fromkeys(("SPLIT", "SPLIT_V"), lambda op: len(op.outputs) == 1),
    **dict.fromkeys(Pad.kinds, _all_are(0)),
    **dict.fromkeys(families.RESIZES, _resizes_nothing),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), _pools_nothing),
    "CONCATENATION": lambda op: len(op.inputs) == 1,
    "TILE": _all_are(1),
}
_ONLY_RESHAPES: dict[str, Callable[[Op], bool]] = {
    **dict.fromkeys(families.RESHAPES, lambda op: True),
    **dict.fromkeys(Slice.kinds, _slices_nothing),
    **dict.fromkeys(families.REDUCTIONS, _reduces_nothing),
    "BROADCAST_TO": _keeps_count,
    "GATHER": _gathers_all,
    "PACK": lambda op: len(op.inputs) == 1,
    "TRANSPOSE": _transposes_nothing,
    "UNPACK": lambda op: len(op.outputs) == 1,
}
_KEEPS_ELEMENTS = _CHANGES_NOTHING | _ONLY_RESHAPES


class Reshape(Movement):
    """An op that can change the shape, and gives the very elements of `x`, in their order."""

    kinds: ClassVar[Collection[str]] = _ONLY_RESHAPES.keys()

    def parse(self) -> bool:
        op = self.op
        is_clamped = op.options.get("fused_activation_function")
        return super().parse() and not is_clamped and _KEEPS_ELEMENTS[op.kind](op)

    @property
    def may_trade_sizes(self) -> bool:
        """Whether it could make [2, 3] of [3, 2], unseen because both sizes are dynamic."""
        return self.op.kind == "RESHAPE" and self.after.count(-1) > 1

    @property
    def is_identity(self) -> bool:
        return self.before == self.after and not self.may_trade_sizes

    @property
    def new_axes(self) -> dict[int, int] | None:
        """Where each longer axis ends up, if it only adds and drops axes of size 1."""
        old = [axis for axis, size in enumerate(self.before) if size != 1]
        new = [axis for axis, size in enumerate(self.after) if size != 1]
        is_same = [self.before[axis] for axis in old] == [self.after[axis] for axis in new]
        return dict(zip(old, new, strict=True)) if is_same and not self.may_trade_sizes else None


class ReshapeOrNoop(Reshape):
    """Also a pad, resize, pool, tile, split or concatenation that changes nothing."""

    kinds = _KEEPS_ELEMENTS.keys()


Moves = Trail[Transpose | Reshape]
