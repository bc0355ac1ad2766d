"""Reading the small integer operands that hold shapes, axes and bounds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tflite_post.ir import Array, Op, Padding, Tensor, is_static

MOST_ENTRIES = 64


def entries(tensor: Tensor) -> Array | None:
    """A small integer tensor's values as floats, with NaN for each that is not known."""
    if tensor.entries is not None:
        return tensor.entries
    if not tensor.dtype.is_integer or tensor.quant or not is_static(tensor.shape):
        return None
    if math.prod(tensor.shape) > MOST_ENTRIES:
        return None
    value = tensor.value
    return np.full(tensor.shape, np.nan) if value is None else value.astype(np.float64)


def ints(tensor: Tensor | None) -> list[int] | None:
    """A flat list of its values, if all are known."""
    if tensor is None or not tensor.dtype.is_integer:
        return None
    value = tensor.value if tensor.entries is None else tensor.entries
    if value is None or (tensor.entries is not None and np.isnan(value).any()):
        return None
    return list(map(int, value.ravel().tolist()))


def sizes(tensor: Tensor) -> tuple[int, ...] | None:
    """A vector of sizes, with -1 for each that is not known."""
    if (known := ints(tensor)) is not None:
        return tuple(known)
    partial = entries(tensor)
    return None if partial is None else tuple(map(int, np.nan_to_num(partial.ravel(), nan=-1)))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"it has no axis {axis}")
    return axis % rank


def slice_index(op: Op, rank: int) -> tuple[Any, ...] | None:
    """The numpy index that a SLICE or STRIDED_SLICE applies, if its bounds are known."""
    begins, ends = ints(op.input(1)), ints(op.input(2))
    if begins is None or ends is None:
        return None
    if op.kind == "SLICE":
        if len(begins) != rank or min(begins, default=0) < 0 or min(ends, default=0) < -1:
            raise ValueError("its bounds do not fit its input")
        bounds = zip(begins, ends, strict=True)
        return tuple(slice(at, None if size == -1 else at + size) for at, size in bounds)
    strides = ints(op.input(3))
    if strides is None or op.options["offset"]:
        return None
    index: list[Any] = []
    for bit, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        whole_begin, whole_end, ellipsis, new, shrink = (
            op.options[f"{mask}_mask"] >> bit & 1 for mask in masks
        )
        if ellipsis or new:
            index.append(... if ellipsis else None)
        elif shrink:
            if stride < 0:
                return None  # the kernels and numpy disagree here
            index.append(0 if whole_begin else begin)
        else:
            index.append(slice(None if whole_begin else begin, None if whole_end else end, stride))
    rest = rank - sum(item is not None and item is not ... for item in index)
    at = index.index(...) if ... in index else len(index)
    if rest < 0:
        raise ValueError("it has more bounds than axes")
    return (*index[:at], *[slice(None)] * rest, *index[at + 1 :])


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
