"""Reading the small integer operands that hold shapes, axes and bounds."""

import math
from enum import Enum, auto
from typing import Any

import numpy as np

from tflite_post.ir import Array, Op, Padding, Tensor, is_static

MAX_ENTRIES = 64
EXACT_LIMIT = 2**52
"""Past this a float may not be the integer that it stands for."""


class Unknown(Enum):
    """What a slice takes of an axis, where its bounds come only when the model runs."""

    CELL = auto()
    RANGE = auto()


def entries(tensor: Tensor) -> Array | None:
    """A small integer tensor's values as floats, with NaN for each that is not known."""
    if tensor.entries is not None:
        return tensor.entries
    if not tensor.dtype.is_integer or tensor.quant or not is_static(tensor.shape):
        return None
    if math.prod(tensor.shape) > MAX_ENTRIES:
        return None
    if (value := tensor.value) is None:
        return np.full(tensor.shape, np.nan)
    return np.where(np.abs(value, dtype=np.float64) <= EXACT_LIMIT, value, np.nan)


def ints(tensor: Tensor | None) -> list[int] | None:
    """A flat list of its values, if all are known."""
    if tensor is None or not tensor.dtype.is_integer:
        return None
    value = tensor.value if tensor.entries is None else tensor.entries
    if value is None or (tensor.entries is not None and np.isnan(value).any()):
        return None
    return list(map(int, value.ravel().tolist()))


def _some_ints(tensor: Tensor) -> list[int | None] | None:
    if (known := ints(tensor)) is not None:
        return [*known]
    partial = entries(tensor)
    return None if partial is None else [None if np.isnan(n) else int(n) for n in partial.flat]


def sizes(tensor: Tensor) -> tuple[int, ...] | None:
    """A vector of sizes, with -1 for each that is not known."""
    partial = _some_ints(tensor)
    return None if partial is None else tuple(-1 if size is None else size for size in partial)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"it has no axis {axis}")
    return axis % rank


def slice_index(op: Op, rank: int) -> tuple[Any, ...] | None:
    """The numpy index that a SLICE or STRIDED_SLICE applies, if its bounds are known."""
    index = partial_index(op, rank)
    return None if index is None or any(isinstance(item, Unknown) for item in index) else index


def partial_index(op: Op, rank: int) -> tuple[Any, ...] | None:
    """Like `slice_index`, with an `Unknown` for each axis whose bounds are not known."""
    operands = [_some_ints(op.input(at)) for at in range(1, 3 if op.kind == "SLICE" else 4)]
    columns = [column for column in operands if column is not None]
    if len(columns) < len(operands):
        return None
    bounds = list(zip(*columns, strict=True))
    if op.kind == "SLICE":
        if len(bounds) != rank:
            raise ValueError("its bounds do not fit its input")
        return tuple(_slice_item(*pair) for pair in bounds)
    index = [_strided_item(op, bit, *triple) for bit, triple in enumerate(bounds)]
    rest = rank - sum(item is not None and item is not ... for item in index)
    if rest < 0 or index.count(...) > 1:
        raise ValueError("its bounds do not fit its input")
    if ... in index and not rest:
        return None  # the kernels give an ellipsis one axis at least, and numpy does not
    at = index.index(...) if ... in index else len(index)
    return (*index[:at], *[slice(None)] * rest, *index[at + 1 :])


def _slice_item(begin: int | None, size: int | None) -> slice | Unknown:
    if (begin or 0) < 0 or (size or 0) < -1:
        raise ValueError("its bounds do not fit its input")
    if begin is None or size is None:
        return Unknown.RANGE
    return slice(begin, None if size == -1 else begin + size)


def _strided_item(op: Op, bit: int, begin: int | None, end: int | None, stride: int | None) -> Any:
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    whole_begin, whole_end, ellipsis, new, shrink = (
        op.options[f"{mask}_mask"] >> bit & 1 for mask in masks
    )
    if ellipsis or new:
        return ... if ellipsis else None
    if stride == 0:
        raise ValueError("it has a stride of 0")
    has_begin, has_end = whole_begin or begin is not None, whole_end or end is not None
    if stride is None or not has_begin or op.options["offset"]:
        return Unknown.CELL if shrink else Unknown.RANGE
    if shrink:  # backwards, the kernels and numpy disagree
        return Unknown.CELL if stride < 0 else 0 if whole_begin else begin
    if not has_end:
        return Unknown.RANGE
    return slice(None if whole_begin else begin, None if whole_end else end, stride)


def reach(kernel: int, dilation: int) -> int:
    """How many input cells a dilated kernel spans."""
    return (kernel - 1) * dilation + 1


def window_count(size: int, span: int, stride: int, padding: int) -> int:
    """The output size of a convolution or pool along one axis."""
    if min(span, stride) < 1 or (padding == Padding.VALID and 0 <= size < span):
        raise ValueError("its window does not fit its input")
    if size == -1:
        return -1
    return -(-size // stride) if padding == Padding.SAME else (size - span) // stride + 1


def same_padding(size: int, span: int, stride: int) -> tuple[int, int]:
    """The cells that SAME adds before and after an axis."""
    total = max((-(-size // stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2
