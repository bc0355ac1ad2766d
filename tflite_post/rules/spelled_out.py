"""Functions that have a builtin op, but were written out in float arithmetic."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tflite_post.analysis.ranges import Interval
from tflite_post.ir import Array, DType, Op, Tensor
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    View,
    constant_value,
    emit,
    require,
    require_unshared,
    rule,
)
from tflite_post.rules.formulas import (
    HINGED,
    Ramp,
    factors,
    hinge,
    is_close,
    made_by,
    polynomial,
    ramps,
)
from tflite_post.views import Affine, Binary, Clamp, Reduction, keeps_shape, uniform

_GELU_CUBIC = math.sqrt(2 / math.pi) * np.array([0.044715, 0, 1, 0])
_L2_KERNEL_FLOOR = 1e-6  # the least norm that L2_NORMALIZATION divides by


class Formula(View):
    """The last op of a float formula."""

    def parse(self) -> bool:
        return made_by(self.out, self.op.kind) is not None


class Product(Formula):
    kinds = ("MUL", "DIV")


class Quotient(Formula):
    kinds = ("DIV",)


class Squaring(Formula):
    kinds = ("MUL", "SQUARE", "POW")


class Branches(Formula):
    kinds = ("ADD", "SUB", "MAXIMUM", "MINIMUM")

    def parse(self) -> bool:
        is_computed = not any(tensor.is_constant for tensor in self.op.operands)
        return is_computed and super().parse()


class Choice(Formula):
    kinds = ("SELECT", "SELECT_V2")


class Total(Reduction):
    kinds = ("SUM",)


def _gates(product: Product) -> Iterator[tuple[Tensor, Ramp]]:
    """Each way to read a product as `x * ramp`."""
    if not any(
        made_by(t, "MUL", "DIV", "ADD", "SUB") or Clamp.behind(t) or Affine.behind(t)
        for t in product.op.operands
    ):
        return
    number, tensors = factors(product.op)
    for x, gate in (tensors, tensors[::-1]) if len(tensors) == 2 and number else ():
        yield from ((x, ramp) for ramp in ramps(gate, number))


@rule(Fidelity.ROUNDING)
def fuse_hard_swish(product: Product) -> Tensor | None:
    """x * relu6(x + 3) / 6  =>  hard_swish"""
    for x, ramp in _gates(product):
        if ramp.x is x and is_close((ramp.slope, ramp.offset, *ramp.bounds), (1 / 6, 0.5, 0, 1)):
            return emit("HARD_SWISH", x)
    return None


@rule(Fidelity.ROUNDING)
def fuse_gelu(product: Product) -> Tensor | None:
    """x / 2 * (1 + tanh(0.798 * (x + 0.0447 * x**3)))  =>  gelu"""
    for x, ramp in _gates(product):
        tanh = made_by(ramp.x, "TANH")
        is_gate = (
            tanh
            and is_close((ramp.slope, ramp.offset), (0.5, 0.5))
            and Interval(0, 1).within(ramp.bounds)
        )
        if tanh and is_gate and is_close(polynomial(tanh.input(0), x), _GELU_CUBIC):
            return emit("GELU", x, approximate=True)
    return None


@rule(Fidelity.ROUNDING)
def fuse_leaky_relu(branches: Branches) -> Tensor | None:
    """maximum(x, 0.2 * x)  =>  leaky_relu"""
    found = _slope_below_zero(branches)
    slope = uniform(found[1]) if found else None
    return _leaky(found[0], np.array(slope)) if found and slope is not None else None


@rule(Fidelity.ROUNDING)
def fuse_prelu(branches: Branches) -> Tensor | None:
    """relu(x) - alpha * relu(-x)  =>  prelu

    Any spelling that is x above zero and alpha * x below, such as the one with abs(x).
    """
    found = _slope_below_zero(branches)
    return _leaky(*found) if found and uniform(found[1]) is None else None


@rule(Fidelity.ROUNDING)
def fuse_selected_prelu(choice: Choice) -> Tensor | None:
    """select(x > 0, x, alpha * x)  =>  prelu or leaky_relu"""
    condition, chosen, other = choice.op.operands
    test = Binary.behind(condition)
    if (
        not test
        or not test.op.kind.startswith(("GREATER", "LESS"))
        or uniform(constant_value(test.y)) != 0
    ):
        return None
    x, (above, below) = test.x, (chosen, other)[:: 1 if test.op.kind.startswith("GREATER") else -1]
    ends = hinge(below, x)
    return (
        _leaky(x, np.asarray(-ends[1]))
        if above is x and ends and x.shape == condition.shape
        else None
    )


def _slope_below_zero(branches: Branches) -> tuple[Tensor, Array] | None:
    x = branches.x
    for _ in range(5):  # the fork lies somewhere up the first branch
        if len(x.readers) > 1 and (ends := hinge(branches.out, x)):
            return (x, np.asarray(-ends[1])) if uniform(ends[0]) == 1 else None
        op = x.producer
        if op is None or op.kind not in HINGED or op.is_opaque:
            break
        x = next((t for t in op.operands if constant_value(t) is None), x)
    return None


def _leaky(x: Tensor, slopes: Array) -> Tensor:
    require(np.isfinite(slopes).all(), "a slope is not finite")
    if (slope := uniform(slopes)) is None:
        require(len(x.shape or ()) <= 4, "PRELU takes four axes at most")
        return emit("PRELU", x, slopes.astype(np.float32))
    if slope in (0, 1):
        return x if slope else emit("RELU", x)
    return emit("LEAKY_RELU", x, alpha=float(np.float32(slope)))


def _over_last_axis(tensor: Tensor, kind: str) -> Tensor | None:
    """What a reduction of this kind reads, if it reduces the last axis and keeps it."""
    reduction = Reduction.of(made_by(tensor, kind))
    fits = reduction and reduction.keeps_axes and reduction.axes == [len(reduction.before) - 1]
    return reduction.x if reduction and fits else None


@rule(Fidelity.ROUNDING)
def fuse_softmax(quotient: Quotient) -> Tensor | None:
    """exp(x - max(x)) / sum(exp(x - max(x)))  =>  softmax"""
    above, below = quotient.op.operands
    exp = made_by(above, "EXP")
    if not exp or _over_last_axis(below, "SUM") is not above:
        return None
    x = exp.input(0)
    shift = made_by(x, "SUB")
    if shift and _over_last_axis(shift.input(1), "REDUCE_MAX") is shift.input(0):
        x = shift.input(0)
    return emit("SOFTMAX", x, beta=1.0)


def _squared(op: Op | None) -> Tensor | None:
    if op is None or (op.kind == "MUL" and op.input(0) is not op.input(1)):
        return None
    is_square = op.kind != "POW" or (
        uniform(constant_value(op.input(1))) == 2 and op.input(0).shape == op.out.shape
    )
    return op.input(0) if is_square else None


@rule(Fidelity.ROUNDING)
def fuse_l2_normalization(product: Product) -> Tensor | None:
    """x * rsqrt(maximum(sum(x * x), 1e-12))  =>  l2_normalization"""
    found = _normalized(product)
    return (
        emit("L2_NORMALIZATION", found[0])
        if found and is_close(found[1], _L2_KERNEL_FLOOR)
        else None
    )


@rule(Fidelity.LOSSY)
def fuse_unguarded_l2_normalization(product: Product) -> Tensor | None:
    """x / sqrt(sum(x * x))  =>  l2_normalization

    Lossy, since the kernel divides by no norm under 1e-6.
    """
    found = _normalized(product)
    is_lower = found and found[1] < _L2_KERNEL_FLOOR and not is_close(found[1], _L2_KERNEL_FLOOR)
    return emit("L2_NORMALIZATION", found[0]) if found and is_lower else None


def _normalized(product: Product) -> tuple[Tensor, float] | None:
    """The vector, and the least norm that it is divided by."""

    def floored(tensor: Tensor) -> tuple[Tensor, float]:
        clamp = Clamp.behind(tensor)
        return (
            (clamp.x, max(clamp.bounds.low, 0))
            if clamp and clamp.bounds.high == np.inf
            else (tensor, 0)
        )

    operands, divides = product.op.operands, product.op.kind == "DIV"
    for x, norm in [operands] if divides else [operands, operands[::-1]]:
        norm, least_norm = floored(norm) if divides else (norm, 0)
        if root := made_by(norm, "SQRT" if divides else "RSQRT"):
            total, least_total = floored(root.input(0))
            squares = _over_last_axis(total, "SUM")
            if (
                squares
                and _squared(made_by(squares, *Squaring.kinds)) is x
                and len(x.shape or ()) <= 4
            ):
                return x, max(least_norm, math.sqrt(least_total))
    return None


@rule(Fidelity.ROUNDING)
def fuse_squared_difference(square: Squaring) -> Proposal | None:
    """(a - b) ** 2  =>  squared_difference"""
    base = _squared(square.op)
    if not base or not (difference := made_by(base, "SUB")):
        return None
    require_unshared(base)
    value = emit("SQUARED_DIFFERENCE", *difference.operands)
    return Proposal(square.op, {square.out: value}, is_exact=square.op.kind != "POW")


@rule(Fidelity.ROUNDING)
def fuse_mean(total: Total, scale: Affine) -> Tensor | None:
    """sum(x) / n  =>  mean"""
    sizes = [total.before[axis] for axis in total.axes]
    is_plain = scale.out.dtype is DType.FLOAT32 and scale.activation == "NONE" and not scale.widens
    factor = uniform(scale.scale)
    if (
        not is_plain
        or -1 in sizes
        or factor is None
        or not is_close(factor * math.prod(sizes), 1.0)
    ):
        return None
    require_unshared(total.out)
    return emit("MEAN", *total.op.operands, keep_dims=total.keeps_axes)


@rule(Fidelity.ROUNDING)
def fuse_rsqrt(quotient: Quotient) -> Tensor | None:
    """1 / sqrt(x)  =>  rsqrt"""
    above, below = quotient.op.operands
    root = made_by(below, "SQRT")
    if not root or uniform(constant_value(above)) != 1 or not keeps_shape(below, above):
        return None
    require_unshared(below)
    return emit("RSQRT", root.input(0))
