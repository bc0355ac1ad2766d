"""The ways in which several families of rules look at ops."""

from __future__ import annotations

import numpy as np

from tflite_post.analysis import kinds
from tflite_post.analysis.ranges import Interval, fused_activation, stored_bounds, type_range
from tflite_post.ir import Array, DType, Op, Tensor
from tflite_post.rewrite import View, constant_value


class Activated(View):
    """An op whose kernel can clamp its own result."""

    kinds = kinds.ACTIVATED

    @property
    def activation(self) -> str | None:
        return fused_activation(self.op)


class Clamp(View):
    """A RELU of any kind, or MINIMUM or MAXIMUM with one number. `bounds` are stored numbers."""

    kinds = kinds.RELUS | {"MINIMUM", "MAXIMUM"}
    bounds: Interval

    def parse(self) -> bool:
        out = self.out
        if out.quant and out.quant.per_channel:
            return False
        if self.op.kind in kinds.RELUS:
            self.bounds = stored_bounds(self.op.kind, out)
            return out.dtype is DType.FLOAT32 or out.is_quantized
        for x, bound in (self.op.operands, self.op.operands[::-1]):
            limit = uniform(bound.value if bound.is_constant else constant_value(bound))
            if limit is not None and x.shape == out.shape and keeps_shape(x, bound):
                side = Interval(limit) if self.op.kind == "MAXIMUM" else Interval(high=limit)
                self.x, self.bounds = x, type_range(out).clamped(side)
                return x.encoding == bound.encoding == out.encoding
        return False

    @property
    def requantizes(self) -> bool:
        return self.x.encoding != self.out.encoding


def uniform(value: Array | None) -> float | None:
    """The one number that fills an array, if there is one and it is not NaN."""
    if value is None or not value.size or value.dtype.kind not in "biuf":
        return None
    first: float = value.item(0)
    return first if first == first and (value.size == 1 or np.all(value == first)) else None


def keeps_shape(x: Tensor, other: Tensor) -> bool:
    """Whether broadcasting against `other` is sure to leave the shape of `x` as it is."""
    if x.shape is None or other.shape is None or len(other.shape) > len(x.shape):
        return False
    pairs = zip(reversed(x.shape), reversed(other.shape), strict=False)
    return all(theirs == 1 or theirs == ours != -1 for ours, theirs in pairs)


def sole_reader(tensor: Tensor) -> Op | None:
    reader = next(iter(tensor.readers), None)
    return reader if len(tensor.readers) == 1 and isinstance(reader, Op) else None
