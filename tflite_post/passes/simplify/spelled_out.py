"""Functions that have a builtin op, but were written out in float arithmetic."""

import math
from collections.abc import Iterator

import numpy as np

from tflite_post.ir import Array, Op, Tensor
from tflite_post.ops.activations import Interval
from tflite_post.passes.simplify.formulas import (
    HINGED,
    Ramp,
    factors,
    hinge,
    is_close,
    is_number,
    made_by,
    polynomial,
    ramps,
)
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    Trail,
    View,
    constant_value,
    emit,
    require,
    require_unshared,
    rule,
    trails,
)
from tflite_post.views import Affine, Binary, Clamp, Reduction, Reshape, uniform

_GELU_CUBIC = math.sqrt(2 / math.pi) * np.array([0.044715, 0, 1, 0])
_L2_KERNEL_FLOOR = 1e-6  # the least norm that L2_NORMALIZATION divides by
_POWERS = {2: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}
_FEW_ULPS = 3e-7
_GREATER, _LESS = ("GREATER", "GREATER_EQUAL"), ("LESS", "LESS_EQUAL")


class Formula(View):
    """The last op of a float formula."""

    def parse(self) -> bool:
        return made_by(self.out, self.op.kind) is not None


class Product(Formula):
    kinds = ("MUL", "DIV")


class Factor(Affine):
    kinds = Product.kinds

    def parse(self) -> bool:
        return made_by(self.out, self.op.kind) is not None and super().parse()


class Quotient(Formula):
    kinds = ("DIV",)


class Squaring(Formula):
    kinds = ("MUL", "SQUARE", "POW")


class Branches(Formula):
    kinds = ("ADD", "SUB", "MAXIMUM", "MINIMUM")

    def parse(self) -> bool:
        return not (self.op.input(1).is_constant or self.x.is_constant) and super().parse()


class Choice(Formula):
    kinds = ("SELECT", "SELECT_V2")


class Total(Reduction):
    kinds = ("SUM",)

    @property
    def count(self) -> int | None:
        """How many elements go into each sum, if that is known."""
        sizes = [self.before[axis] for axis in self.axes]
        return None if -1 in sizes else math.prod(sizes)


def _gates(product: Product) -> Iterator[tuple[Tensor, Tensor, Ramp]]:
    """Each way to read a product as `x * gate`, with the gate as a ramp."""
    number, tensors = factors(product.op)
    if number and len(tensors) == 2:
        for x, gate in (tensors, tensors[::-1]):
            if len(x.readers) > 1:  # the gate depends on it too
                yield from ((x, gate, ramp) for ramp in ramps(gate, number))


@rule(Fidelity.ROUNDING)
def fuse_hard_swish(product: Product) -> Tensor | None:
    """x * relu6(x + 3) / 6  =>  hard_swish"""
    for x, gate, ramp in _gates(product):
        if ramp.x is x and is_close((ramp.slope, ramp.offset, *ramp.bounds), (1 / 6, 0.5, 0, 1)):
            require_unshared(gate)  # or it would be computed twice
            return emit("HARD_SWISH", x)
    return None


@rule(Fidelity.ROUNDING)
def fuse_gelu(product: Product) -> Tensor | None:
    """x / 2 * (1 + tanh(0.798 * (x + 0.0447 * x**3)))  =>  gelu"""
    if not (found := as_gelu(product, "TANH", _GELU_CUBIC)):
        return None
    x, gate, tanh = found
    require_unshared(gate, tanh)
    return emit("GELU", x, approximate=True)


def as_gelu(product: Product, kind: str, p: Array) -> tuple[Tensor, Tensor, Tensor] | None:
    """Reads `x * (1 + f(p(x))) / 2`, where `f` is of this kind. Gives x, the gate and f(p(x))."""
    for x, gate, ramp in _gates(product):
        if (f := made_by(ramp.x, kind)) and Interval(0, 1).within(ramp.bounds):
            is_gate = is_close((ramp.slope, ramp.offset), (0.5, 0.5))
            if is_gate and is_close(polynomial(f.input(0), x), p):
                return x, gate, f.out
    return None


@rule(Fidelity.ROUNDING)
def fuse_leaky_relu(branches: Branches) -> Tensor | None:
    """maximum(x, 0.2 * x)  =>  leaky_relu"""
    found = _slope_below_zero(branches)
    return _leaky(*found) if found and uniform(found[1]) is not None else None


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
    if not (test := Binary.behind(condition)) or test.op.kind not in (*_GREATER, *_LESS):
        return None
    greater, less = (test.x, test.y) if test.op.kind in _GREATER else (test.y, test.x)
    for x, zero, above, below in (greater, less, chosen, other), (less, greater, other, chosen):
        if is_number(zero, 0, beside=x) and above is x and (ends := hinge(below, x)):
            return _leaky(x, np.asarray(-ends[1]))
    return None


def _slope_below_zero(branches: Branches) -> tuple[Tensor, Array] | None:
    x = branches.x
    for _ in range(5):  # the fork lies somewhere up the first branch
        if len(x.readers) > 1 and (ends := hinge(branches.out, x)):
            is_x_above = np.allclose(ends[0], 1, _FEW_ULPS, 0)  # as in 0.6 * x + 0.4 * abs(x)
            return (x, np.asarray(-ends[1])) if is_x_above else None
        op = x.producer
        if op is None or op.kind not in HINGED or op.is_opaque:
            break
        x = next((t for t in op.operands if constant_value(t) is None), x)
    return None


def _leaky(x: Tensor, slopes: Array) -> Tensor:
    require(np.isfinite(slopes).all(), "a slope is not finite")
    if (slope := uniform(slopes)) is None:
        require(x.rank <= 4, "PRELU takes four axes at most")
        return emit("PRELU", x, slopes.astype(np.float32))
    if slope in (0, 1):
        return x if slope else emit("RELU", x)
    return emit("LEAKY_RELU", x, alpha=float(np.float32(slope)))


def _over_last_axis(tensor: Tensor, kind: str) -> Tensor | None:
    """What a reduction of this kind reads, if it reduces the last axis and keeps it."""
    for trail in trails(tensor, Reshape):  # JAX drops the axis, and puts it back
        if reduction := Reduction.of(made_by(trail.source, kind)):
            *outer, _ = reduction.before
            is_kept = tensor.shape == (*outer, 1) and (not trail.steps or outer.count(-1) < 2)
            return reduction.x if is_kept and reduction.axes == [len(outer)] else None
    return None


def _as_quotient(product: Product) -> tuple[Tensor, Tensor] | None:
    """The two sides of `a / b`, or of `a * (1 / b)`."""
    left, right = product.op.operands
    if product.op.kind == "DIV":
        return left, right
    for above, inverse in (left, right), (right, left):
        if below := _inverted(made_by(inverse, "DIV")):
            return above, below
    return None


def _inverted(division: Op | None) -> Tensor | None:
    """The `x` of `1 / x`."""
    if division is None:
        return None
    one, x = division.operands
    return x if is_number(one, 1, beside=x) else None


@rule(Fidelity.ROUNDING)
def fuse_softmax(product: Product) -> Tensor | None:
    """exp(x - max(x)) / sum(exp(x - max(x)))  =>  softmax"""
    if not (sides := _as_quotient(product)):
        return None
    above, below = sides
    exp = made_by(above, "EXP")
    if not exp or _over_last_axis(below, "SUM") is not above:
        return None
    x = exp.input(0)
    shift = made_by(x, "SUB")
    if shift and _over_last_axis(shift.input(1), "REDUCE_MAX") is shift.input(0):
        x = shift.input(0)
    return emit("SOFTMAX", x, beta=1.0)


def _base(tensor: Tensor, exponent: float) -> Tensor | None:
    """The `x` of `x ** exponent`, by POW or by the op for that exponent."""
    if op := made_by(tensor, _POWERS[exponent]):
        return op.input(0)
    if op := made_by(tensor, "POW"):
        x, power = op.operands
        return x if is_number(power, exponent, beside=x) else None
    op = made_by(tensor, "MUL") if exponent == 2 else None
    return op.input(0) if op and op.input(0) is op.input(1) else None


@rule(Fidelity.ROUNDING)
def fuse_l2_normalization(product: Product) -> Tensor | None:
    """x * rsqrt(maximum(sum(x * x), 1e-12))  =>  l2_normalization"""
    found = _normalized(product)
    is_same = found and is_close(found[1], _L2_KERNEL_FLOOR)
    return emit("L2_NORMALIZATION", found[0]) if found and is_same else None


@rule(Fidelity.LOSSY)
def fuse_unguarded_l2_normalization(product: Product) -> Tensor | None:
    """x / maximum(sqrt(sum(x * x)), 1e-12)  =>  l2_normalization

    Lossy, since the kernel divides by no norm under 1e-6.
    """
    found = _normalized(product)
    is_lower = found and found[1] < _L2_KERNEL_FLOOR and not is_close(found[1], _L2_KERNEL_FLOOR)
    return emit("L2_NORMALIZATION", found[0]) if found and is_lower else None


def _normalized(product: Product) -> tuple[Tensor, float] | None:
    """The vector, and the least norm that it is divided by."""
    left, right = product.op.operands
    readings = [(left, right, -0.5, 0.0), (right, left, -0.5, 0.0)] * (product.op.kind == "MUL")
    if sides := _as_quotient(product):
        norm, floor = _floored(sides[1])
        readings.append((sides[0], norm, 0.5, floor))
    for x, root, exponent, least_norm in readings:
        if (base := _base(root, exponent)) and x.rank <= 4:
            total, least_total = _floored(base)
            if _is_sum_of_squares(total, x):
                return x, max(least_norm, math.sqrt(least_total))
    return None


def _floored(tensor: Tensor) -> tuple[Tensor, float]:
    """The two sides of `maximum(x, floor)`, for an `x` that is not negative."""
    clamp = Clamp.behind(tensor)
    if clamp and clamp.bounds.high == np.inf:
        return clamp.x, max(clamp.bounds.low, 0)
    return tensor, 0


def _is_sum_of_squares(total: Tensor, x: Tensor) -> bool:
    squares = _over_last_axis(total, "SUM")
    base = _base(squares, 2) if squares else None
    magnitude = made_by(base, "ABS") if base else None  # PyTorch's norms square abs(x)
    return base is x or (magnitude is not None and magnitude.input(0) is x)


@rule(Fidelity.ROUNDING)
def fuse_squared_difference(square: Squaring) -> Proposal | None:
    """(a - b) ** 2  =>  squared_difference"""
    base = _base(square.out, 2)
    if not base or not (sides := _as_difference(base)):
        return None
    require_unshared(base)
    value = emit("SQUARED_DIFFERENCE", *sides)
    return Proposal(square.op, {square.out: value}, is_exact=square.op.kind != "POW")


def _as_difference(tensor: Tensor) -> list[Tensor] | None:
    """The two sides of `a - b`. Converters write `x - constant` as an ADD."""
    if difference := made_by(tensor, "SUB"):
        return difference.operands
    if shifted := Affine.of(made_by(tensor, "ADD")):
        return [shifted.x, Tensor.constant(np.asarray(-shifted.shift, np.float32))]
    return None


@rule(Fidelity.ROUNDING)
def fuse_mean(total: Total, trail: Trail[Reshape], scale: Factor) -> Tensor | None:
    """sum(x) / n  =>  mean"""
    factor = uniform(scale.scale)
    if not (factor and total.count and is_close(factor * total.count, 1.0)) or scale.widens:
        return None
    trail.require_unshared()
    return trail.replay(emit("MEAN", *total.op.operands, keep_dims=total.keeps_axes))


@rule(Fidelity.ROUNDING)
def fuse_rsqrt(quotient: Quotient) -> Tensor | None:
    """1 / sqrt(x)  =>  rsqrt"""
    root = _inverted(quotient.op)
    if not root or not (x := _base(root, 0.5)):
        return None
    require_unshared(root)
    return emit("RSQRT", x)
