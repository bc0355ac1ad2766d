"""Chains of arithmetic with constants, identities and signs."""

import numpy as np

from tflite_post.ir import Activation, Array, DType, Tensor, is_static
from tflite_post.ops import kinds as families
from tflite_post.ops.activations import honours_activation
from tflite_post.passes.simplify.precision import (
    as_float32,
    require_no_cancellation,
    require_no_overflow,
    require_normal_factor,
)
from tflite_post.rewrite import Fidelity, emit, redo, require, require_unshared, rule, trails
from tflite_post.views import Affine, Binary, BroadcastTo, Sum, keeps_shape, uniform

_MAX_ZERO_BYTES = 64  # more would take more room than the op that makes them
_WIDENS = "a constant broadcasts the result to a larger shape"


class Step(Affine):
    """Float arithmetic that more of it can be merged with."""

    def parse(self) -> bool:
        return super().parse() and self.out.dtype is DType.FLOAT32 and self.activation == "NONE"


class Negation(Step):
    kinds = ("NEG", "MUL", "SUB")

    def parse(self) -> bool:
        is_plain = super().parse() and uniform(self.scale) == -1 and uniform(self.shift) == 0
        return is_plain and not self.widens


class Product(Binary):
    kinds = ("MUL", "DIV")


class Difference(Binary):
    kinds = ("SUB",)


class Arithmetic(Binary):
    kinds = families.ARITHMETIC


@rule(Fidelity.EXACT)
def remove_needless_broadcast(broadcast: BroadcastTo, binary: Arithmetic) -> Tensor | None:
    """x / broadcast_to(y, shape(x))  =>  x / y"""
    wide, other = broadcast.out, binary.other(broadcast.out)
    if wide is other or wide.dtype is not DType.FLOAT32 or not keeps_shape(other, wide):
        return None
    require(other.rank <= 4, "not every runtime broadcasts over more than four axes")
    return redo(binary.op, {binary.op.inputs.index(wide): broadcast.x})


@rule(Fidelity.EXACT)
def remove_identity_arithmetic(affine: Affine) -> Tensor | None:
    """x * 1, x + 0  =>  x"""
    if uniform(affine.scale) != 1 or uniform(affine.shift) != 0:
        return None
    affine.require_same_shape()
    require(not affine.out.is_quantized, "the quantized kernel rounds, even so")
    if affine.activation == "NONE":
        return affine.x
    require(honours_activation(affine.op), "not every runtime clamps this type in the kernel")
    return emit(str(affine.activation), affine.x)


@rule(Fidelity.EXACT)
def cancel_subtraction(difference: Difference) -> Tensor | None:
    """x - x  =>  0

    For integers only: a float may be infinite.
    """
    x = difference.x
    if x is not difference.y or x.dtype not in (DType.INT32, DType.INT64) or x.is_quantized:
        return None
    if is_static(x.shape) and 0 < x.nbytes <= _MAX_ZERO_BYTES:
        return Tensor.constant(np.zeros(x.shape, x.dtype.numpy))
    return emit("ZEROS_LIKE", x)


@rule(Fidelity.EXACT)
def absorb_negation(negation: Negation, total: Sum) -> Tensor | None:
    """a + -b  =>  a - b"""
    return _with_sign_flipped(total, negation.out, negation.x)


@rule(Fidelity.EXACT)
def absorb_negated_factor(negation: Negation, product: Product, total: Sum) -> Tensor | None:
    """a + -b * c  =>  a - b * c"""
    if product.activation != "NONE" or product.x is product.y:
        return None
    require_unshared(negation.out, product.out)
    positive = redo(product.op, {product.op.inputs.index(negation.out): negation.x})
    return _with_sign_flipped(total, product.out, positive)


def _with_sign_flipped(total: Sum, operand: Tensor, opposite: Tensor) -> Tensor | None:
    if total.x is total.y or (total.op.kind == "SUB" and operand is total.x):
        return None
    require_unshared(operand)
    kind = "SUB" if total.op.kind == "ADD" else "ADD"
    activation = total.op.options["fused_activation_function"]
    return emit(kind, total.other(operand), opposite, fused_activation_function=activation)


@rule(Fidelity.EXACT)
def absorb_negated_difference(difference: Difference, negation: Negation) -> Tensor | None:
    """-(a - b)  =>  b - a"""
    if difference.activation != "NONE":
        return None
    require_unshared(difference.out)
    return redo(difference.op, {0: difference.y, 1: difference.x})


@rule(Fidelity.ROUNDING)
def merge_arithmetic(previous: Step, last: Affine) -> Tensor | None:
    """(x * a + b) * c  =>  x * (a * c) + b * c

    A chain of any length ends as one MUL and one ADD at most.
    """
    require_unshared(previous.out)
    scale, shift, widens = last.scale, last.shift, last.widens
    moved = []  # each shift that comes before another step, and what it amounts to in the end
    for trail in trails(last.x, Step):
        if not trail.is_private:
            break
        if not trail.steps:
            continue
        first = trail.steps[0]
        moved.append((first.shift, first.shift * scale))
        scale, shift = first.scale * scale, first.shift * scale + shift
        widens = widens or first.widens
        operations = _as_ops(scale, shift)
        if len(operations) <= len(trail.steps):
            require(not widens, _WIDENS)
            for pair in moved:
                require_no_cancellation(*pair)
            steps = (*trail.steps, last)
            require_normal_factor(as_float32(scale), *(step.scale for step in steps))
            require_no_overflow(shift, *(step.shift for step in steps))
            return _apply(first.x, operations, str(last.activation))
    return None


@rule(Fidelity.ROUNDING)
def merge_factors_across_relu(first: Affine, last: Affine) -> Tensor | None:
    """relu(x * a) * b  =>  relu(x * (a * b)), where b is positive"""
    if first.activation != "RELU" or last.activation not in ("NONE", "RELU", "RELU6"):
        return None
    commutes = (last.scale > 0).all() and not last.shift.any()
    if not commutes or first.shift.any() or last.out.dtype is not DType.FLOAT32:
        return None
    require_unshared(first.out)
    require(not (first.widens or last.widens), _WIDENS)
    activation = "RELU6" if last.activation == "RELU6" else "RELU"
    scale = as_float32(first.scale * last.scale)
    require_normal_factor(scale, first.scale, last.scale)
    return _apply(first.x, [("MUL", scale)], activation)


def _as_ops(scale: Array, shift: Array) -> list[tuple[str, Array]]:
    """The fewest ops that give `scale * x + shift`, each as a kind and a constant."""
    factor, is_shifted = uniform(scale), uniform(shift) != 0
    if factor == -1 and is_shifted:
        return [("SUB", shift)]
    return [("MUL", scale)] * (factor != 1) + [("ADD", shift)] * is_shifted


def _apply(x: Tensor, operations: list[tuple[str, Array]], activation: str) -> Tensor:
    if not operations:
        return x if activation == "NONE" else emit(activation, x)
    for position, (kind, value) in enumerate(operations, 1):
        constant = as_float32(value)
        clamp = Activation[activation if position == len(operations) else "NONE"].value
        operands = (constant, x) if kind == "SUB" else (x, constant)
        x = emit(kind, *operands, fused_activation_function=clamp)
    return x
