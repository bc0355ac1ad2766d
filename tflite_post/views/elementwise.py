"""Clamps and arithmetic."""

from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np

from tflite_post.ir import Array, DType, Tensor
from tflite_post.ops import kinds as families
from tflite_post.ops.activations import Interval, fused_activation, stored_bounds, type_range
from tflite_post.rewrite import View, constant_value, require

_ONE, _ZERO = np.ones(()), np.zeros(())


class Activated(View):
    """An op whose kernel can clamp its own result."""

    kinds: ClassVar[Collection[str]] = families.ACTIVATED

    @property
    def activation(self) -> str | None:
        """The name of its clamp, such as NONE or RELU6; None if it asks for something else."""
        return fused_activation(self.op) if self.op.kind in families.ACTIVATED else "NONE"


class BroadcastTo(View):
    kinds = ("BROADCAST_TO",)


class Select(View):
    kinds = ("SELECT", "SELECT_V2")


class MaxPool(Activated):
    kinds = ("MAX_POOL_2D",)


class Binary(Activated):
    """An elementwise op on `x` and `y`."""

    kinds: ClassVar[Collection[str]] = families.BINARY

    def parse(self) -> bool:
        self.y = self.op.input(1)
        return True

    @property
    def sources(self) -> Sequence[Tensor]:
        return self.x, self.y

    def other(self, operand: Tensor) -> Tensor:
        return self.y if operand is self.x else self.x


class Sum(Binary):
    kinds = ("ADD", "SUB")


class Affine(Activated):
    """`scale * x + shift`: ADD, SUB, MUL or DIV with a constant, or NEG.

    This is the one form of subtraction that rules see. The constants are real numbers that
    broadcast against `x`, and may widen it.
    """

    kinds: ClassVar[Collection[str]] = families.ARITHMETIC | {"NEG"}
    scale: Array = _ONE
    shift: Array = _ZERO

    def parse(self) -> bool:
        kind, out = self.op.kind, self.out
        if kind == "NEG":
            self.scale = -_ONE
            return out.dtype is DType.FLOAT32
        left, right = self.op.operands
        self.x, self.constant = left, right
        if (value := constant_value(right)) is None:
            self.x, self.constant = right, left
            if kind == "DIV" or (value := constant_value(left)) is None:
                return False
        is_real = out.dtype is DType.FLOAT32 or out.is_quantized
        is_whole = out.dtype.is_integer and kind != "DIV"
        if not (is_real or is_whole) or self.x.dtype is not out.dtype:
            return False
        value = value.astype(np.float64)
        if kind in ("MUL", "DIV"):
            self.scale = value if kind == "MUL" else np.asarray(1 / value)
        elif kind == "SUB" and self.x is left:
            self.shift = np.asarray(-value)
        else:
            self.scale, self.shift = (-_ONE if kind == "SUB" else _ONE), value
        return bool(value.size) and self.activation is not None

    @property
    def scales(self) -> bool:
        return self.scale is not _ONE

    @property
    def widens(self) -> bool:
        return self.op.kind != "NEG" and not keeps_shape(self.x, self.constant)

    def require_same_shape(self) -> None:
        require(not self.widens, "the constant broadcasts the result to a larger shape")


class Clamp(View):
    """A RELU of any kind, or MINIMUM or MAXIMUM with one number. `bounds` are stored numbers."""

    kinds: ClassVar[Collection[str]] = families.RELUS | {"MINIMUM", "MAXIMUM"}
    bounds: Interval

    def parse(self) -> bool:
        out = self.out
        if out.is_per_channel or self.x.dtype is not out.dtype:
            return False
        if self.op.kind in families.RELUS:
            self.bounds = stored_bounds(self.op.kind, out)
            return out.dtype is DType.FLOAT32 or out.is_quantized
        for x, bound in (self.op.operands, self.op.operands[::-1]):
            limit = uniform(bound.value if bound.is_constant else constant_value(bound))
            if limit is not None and keeps_shape(x, bound):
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
    if first != value.item(-1):
        return None
    return first if value.size <= 2 or (value == first).all() else None


def keeps_shape(x: Tensor, other: Tensor) -> bool:
    """Whether broadcasting against `other` is sure to leave the shape of `x` as it is."""
    if x.shape is None or other.shape is None or len(other.shape) > len(x.shape):
        return False
    pairs = zip(reversed(x.shape), reversed(other.shape), strict=False)
    return all(theirs == 1 or theirs == ours != -1 for ours, theirs in pairs)
