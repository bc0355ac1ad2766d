"""Activations and clips. One interval stands for them all."""

from collections.abc import Iterable

import numpy as np

from tflite_post.analysis.ranges import value_range
from tflite_post.ir import Activation, DType, Tensor
from tflite_post.ops import kinds as families
from tflite_post.ops.activations import (
    REAL_BOUNDS,
    Interval,
    honours_activation,
    stored_bounds,
    type_range,
)
from tflite_post.rewrite import (
    Fidelity,
    Trail,
    View,
    emit,
    known,
    redo,
    require,
    require_unshared,
    rule,
    trails,
)
from tflite_post.views import Activated, Affine, Clamp, Concatenation, MaxPool, uniform

FUSABLE = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
_FUSABLE_BOUNDS = [REAL_BOUNDS[name] for name in FUSABLE]
_INT16_RELUS = ("RELU", "RELU6")
_RELUS = (*_INT16_RELUS, "RELU_N1_TO_1", "RELU_0_TO_1")


class Selection(View):
    """An op that only picks elements, and so commutes with a clamp."""

    kinds = families.MOVERS | {"MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN"}

    def parse(self) -> bool:
        is_clamped = self.op.options.get("fused_activation_function")
        return len(self.op.outputs) == 1 and self.x.encoding == self.out.encoding and not is_clamped


class SameScaleClamp(Clamp):
    def parse(self) -> bool:
        return super().parse() and not self.requantizes


def _activation_for(
    bounds: Interval, tensor: Tensor, names: Iterable[str], given: Interval
) -> str | None:
    """The first activation that does to the values `given` what `bounds` does."""
    wanted = given.clamped(bounds)
    for name in names:
        if given.clamped(stored_bounds(name, tensor)) == wanted:
            return name
    return None


def fused(op: Activated, first: Interval | None = None, then: Interval | None = None) -> int:
    """The activation of `op` together with a clamp that comes before it, or after it."""
    require(honours_activation(op.op), "not every runtime clamps this type in the kernel")
    present = known(op.activation, "the op already has an activation that is no clamp")
    whole = type_range(op.out)
    bounds = (first or whole).clamped(stored_bounds(present, op.out)).clamped(then or whole)
    name = known(
        _activation_for(bounds, op.out, FUSABLE, whole), "no fused activation has these bounds"
    )
    return Activation[name].value


def _combined(trail: Trail[View], last: Clamp) -> tuple[Interval, Trail[View], int]:
    """All the clamps as one, the other steps, and how many clamps there were."""
    clamps = [step for step in (*trail.steps, last) if isinstance(step, Clamp)]
    bounds = type_range(last.out)
    for clamp in clamps:
        bounds = bounds.clamped(clamp.bounds)
    others = [step for step in trail.steps if not isinstance(step, Clamp)]
    return bounds, Trail(trail.source, others), len(clamps)


def _clamp_trails(last: Clamp) -> list[Trail[View]]:
    """The trails that start with a clamp, longest first."""
    runs = [trail for trail in trails(last.x, SameScaleClamp, Selection) if trail.is_private]
    return [run for run in reversed(runs) if not run.steps or isinstance(run.steps[0], Clamp)]


@rule(Fidelity.EXACT)
def remove_needless_clamp(clamp: SameScaleClamp) -> Tensor | None:
    """logistic -> relu  =>  logistic

    Wherever the input's type, or the ops before it, already keep it within the bounds.
    """
    return clamp.x if value_range(clamp.x).within(clamp.bounds) else None


@rule(Fidelity.EXACT)
def fuse_activation(
    producer: Activated, trail: Trail[SameScaleClamp | Selection], clamp: Clamp
) -> Tensor:
    """conv -> relu  =>  conv[relu]

    Into convolutions, FULLY_CONNECTED, ADD, SUB, MUL, DIV and pools. The clamp may be spelled
    with MINIMUM and MAXIMUM, and may come after reshapes, transposes or slices.
    """
    trail.require_unshared()
    require(not clamp.requantizes, "the activation also requantizes", "--lossy")
    bounds, others, _ = _combined(trail, clamp)
    is_fusable = _activation_for(bounds, clamp.out, FUSABLE, type_range(clamp.out))
    if not is_fusable and bounds.low < bounds.high:
        bounds, others = clamp.bounds, trail  # overlapping clamps commute: fuse this one
    activation = fused(producer, then=bounds)
    return others.replay(redo(producer.op, fused_activation_function=activation))


@rule(Fidelity.EXACT)
def fuse_activation_before_pool(clamp: SameScaleClamp, pool: MaxPool) -> Tensor:
    """relu -> max_pool  =>  max_pool[relu]"""
    require_unshared(clamp.out)
    require(pool.x.encoding == pool.out.encoding, "the pool changes the quantization")
    return redo(pool.op, {0: clamp.x}, fused_activation_function=fused(pool, first=clamp.bounds))


@rule(Fidelity.EXACT)
def fuse_activation_before_arithmetic(clamp: SameScaleClamp, affine: Affine) -> Tensor | None:
    """minimum(x, 1) -> 1 - x  =>  (1 - x)[relu]

    Rounding keeps order, so the clamp can follow the arithmetic, at the bounds that it maps to.
    """
    bounds = _mapped(clamp.bounds, affine)
    if bounds not in _FUSABLE_BOUNDS:
        return None
    require_unshared(clamp.out)
    inputs = {affine.op.inputs.index(affine.x): clamp.x}
    return redo(affine.op, inputs, fused_activation_function=fused(affine, first=bounds))


def _mapped(bounds: Interval, affine: Affine) -> Interval | None:
    """Where a float op takes these bounds, if that is sure, and the same for all elements."""
    if affine.out.dtype is not DType.FLOAT32 or affine.op.kind == "NEG":
        return None
    if not uniform(np.sign(affine.scale)) or not np.isfinite(affine.scale).all():
        return None
    low, high = (uniform(np.asarray(affine.scale * end + affine.shift, "f4")) for end in bounds)
    if low is None or high is None:
        return None
    if affine.op.kind == "DIV" and {low, high} - {0, np.inf, -np.inf}:
        return None  # a kernel may divide, or multiply by the inverse
    return Interval(min(low, high), max(low, high))


@rule(Fidelity.EXACT)
def fuse_activation_across_concatenation(
    join: Concatenation, clamp: SameScaleClamp
) -> Tensor | None:
    """concatenation(conv, conv) -> relu  =>  concatenation(conv[relu], conv[relu])"""
    open_parts = [t for t in dict.fromkeys(join.parts) if not value_range(t).within(clamp.bounds)]
    producers = [producer for part in open_parts if (producer := Activated.behind(part))]
    if len(producers) < len(open_parts):
        return None
    require_unshared(join.out, *open_parts)
    clamped = {
        p.out: redo(p.op, fused_activation_function=fused(p, then=clamp.bounds)) for p in producers
    }
    return redo(join.op, {at: clamped.get(t, t) for at, t in enumerate(join.parts)})


@rule(Fidelity.EXACT)
def clamps_to_relu(clamp: SameScaleClamp) -> Tensor | None:
    """maximum(x, 0) -> minimum(6)  =>  relu6"""
    if not (clamp.out.dtype is DType.FLOAT32 or clamp.out.is_quantized):
        return None
    names = _INT16_RELUS if clamp.out.dtype is DType.INT16 else _RELUS
    for trail in _clamp_trails(clamp):
        bounds, others, count = _combined(trail, clamp)
        if count == 1 and clamp.op.kind in families.RELUS:
            break
        # A lone MINIMUM is as quick as a RELU that equals it only on the values at hand.
        given = value_range(trail.source) if count > 1 else type_range(clamp.out)
        if name := _activation_for(bounds, clamp.out, names, given):
            return emit(name, others.replay(trail.source))
    return None


@rule(Fidelity.EXACT)
def merge_clamps(clamp: SameScaleClamp) -> Tensor | None:
    """minimum(x, 2) -> minimum(3)  =>  minimum(x, 2)

    A chain of any length ends as one MINIMUM and one MAXIMUM at most.
    """
    trail = _clamp_trails(clamp)[0]
    if not trail.steps:
        return None
    bounds, others, count = _combined(trail, clamp)
    given = value_range(trail.source)
    sides = [("MAXIMUM", bounds.low)] * (given.low < bounds.low)
    sides += [("MINIMUM", bounds.high)] * (given.high > bounds.high)
    if len(sides) >= count:
        return None
    value = others.replay(trail.source)
    for kind, bound in sides:
        value = emit(kind, value, Tensor.constant(np.array(bound, value.dtype.numpy), value.quant))
    return value
