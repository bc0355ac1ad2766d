"""Reading a few float ops as a formula, however a converter has bracketed it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tflite_post.ir import Array, DType, Op, Tensor
from tflite_post.ops.activations import REAL_BOUNDS, Interval
from tflite_post.rewrite import constant_value
from tflite_post.views import Affine, Binary, Clamp, keeps_shape, uniform

_DEPTH = 6
_SAME_CONSTANT = 2e-5  # people write 0.16667 and 0.79788


def is_close(found: Any, wanted: Any) -> bool:
    return np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, _SAME_CONSTANT, 0)


def is_number(tensor: Tensor, number: float, beside: Tensor) -> bool:
    """Whether it is a constant full of `number`, which does not broadcast `beside` any wider."""
    return uniform(constant_value(tensor)) == number and keeps_shape(beside, tensor)


def made_by(tensor: Tensor, *kinds: str) -> Op | None:
    """Its producer, if that is a float op of one of these kinds with no activation."""
    op = tensor.producer
    if op is None or op.kind not in kinds or op.is_opaque or tensor.dtype is not DType.FLOAT32:
        return None
    return None if op.options.get("fused_activation_function") else op


def factors(op: Op, depth: int = _DEPTH) -> tuple[float, list[Tensor]]:
    """A MUL or DIV, with those that only it reads, as a number times some tensors."""
    affine = Affine.of(op)
    scale = uniform(affine.scale) if affine and not affine.widens else None
    if affine and scale is not None:
        number, operands = scale, [affine.x]
    elif op.kind == "MUL":
        number, operands = 1.0, op.operands
    else:
        return 1.0, [op.out]
    tensors: list[Tensor] = []
    for operand in operands:
        inner = made_by(operand, "MUL", "DIV") if depth and len(operand.readers) == 1 else None
        inner_number, inner_tensors = factors(inner, depth - 1) if inner else (1.0, [operand])
        number, tensors = number * inner_number, tensors + inner_tensors
    return number, tensors


class Ramp(NamedTuple):
    """`clip(slope * x + offset)`"""

    x: Tensor
    slope: float = 1
    offset: float = 0
    bounds: Interval = REAL_BOUNDS["NONE"]

    def inside(self, bounds: Interval) -> Ramp:
        """With a clamp on `x`."""
        ends = sorted(self.slope * end + self.offset for end in bounds)
        return self._replace(bounds=Interval(*ends).clamped(self.bounds))


def ramps(tensor: Tensor, slope: float = 1) -> Iterator[Ramp]:
    """`slope * tensor` as a ramp over each tensor before it, as far as it is one."""
    ramp = Ramp(tensor, slope)
    for _ in range(_DEPTH):
        yield ramp
        if clamp := Clamp.behind(ramp.x):
            ramp = ramp.inside(clamp.bounds)._replace(x=clamp.x)
        elif (affine := Affine.behind(ramp.x)) and not affine.widens:
            scale, shift = uniform(affine.scale), uniform(affine.shift)
            if not scale or shift is None:
                return
            bounds = ramp.inside(REAL_BOUNDS[str(affine.activation)]).bounds
            ramp = Ramp(affine.x, ramp.slope * scale, ramp.slope * shift + ramp.offset, bounds)
        else:
            return


def polynomial(tensor: Tensor, x: Tensor, depth: int = _DEPTH) -> Array | None:
    """The coefficients in `x`, highest first."""
    if tensor is x:
        return np.array([1.0, 0])
    if (number := uniform(constant_value(tensor))) is not None:
        return np.array([number]) if keeps_shape(x, tensor) else None
    op = made_by(tensor, "ADD", "SUB", "MUL", "DIV", "POW", "SQUARE") if depth else None
    if op is None:
        return None
    found = (polynomial(operand, x, depth - 1) for operand in op.operands)
    terms = [term for term in found if term is not None]
    if len(terms) < len(op.inputs):
        return None
    left, right = terms[0], terms[-1]
    if op.kind == "POW":
        is_small = len(right) == 1 and right[0] in (2, 3)
        return (np.poly1d(left) ** int(right[0])).coeffs if is_small else None
    if op.kind == "DIV":
        return left / right if len(right) == 1 else None
    combine = {"ADD": np.polyadd, "SUB": np.polysub}.get(op.kind, np.convolve)
    return np.asarray(combine(left, right))


HINGED = frozenset(("ABS", "ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "NEG", "RELU", "SUB"))


def hinge(tensor: Tensor, x: Tensor, depth: int = _DEPTH) -> tuple[Array, Array] | None:
    """Its values at x = 1 and at x = -1, if it is linear in `x` on either side of zero."""
    if tensor is x:
        return np.ones(()), -np.ones(())
    op = tensor.producer
    if op is None or op.kind not in HINGED or op.is_opaque or not depth:
        return (np.zeros(()), np.zeros(())) if is_number(tensor, 0, beside=x) else None
    binary = Binary.of(op)
    activation = binary.activation if binary else "NONE"
    ends = _unclamped_ends(op, x, depth - 1) if activation in ("NONE", "RELU") else None
    if ends is None:
        return None
    floor = 0 if "RELU" in (activation, op.kind) else -np.inf
    return np.asarray(np.maximum(ends[0], floor)), np.asarray(np.maximum(ends[1], floor))


def _unclamped_ends(op: Op, x: Tensor, depth: int) -> list[Array] | None:
    if combine := _COMBINE.get(op.kind):
        terms = []
        for operand in op.operands:
            if not (term := hinge(operand, x, depth)):
                return None
            terms.append(term)
        return [combine(*at) for at in zip(*terms, strict=True)]
    affine = Affine.of(op)
    if not affine or affine.widens or not (inner := hinge(affine.x, x, depth)):
        return None
    return [affine.scale * end for end in inner]


_COMBINE: dict[str, Callable[..., Array]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "RELU": np.asarray,
    "SUB": np.subtract,
}
