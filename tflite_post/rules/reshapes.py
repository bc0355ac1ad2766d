"""Ops that only change a shape, whatever they are called."""

from __future__ import annotations

from tflite_post.analysis import kinds as families
from tflite_post.ir import DType, Shape, Tensor
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    View,
    redo,
    require,
    require_unshared,
    reshape,
    rule,
)
from tflite_post.views import Binary, FullyConnected, Pad, Reduction, Reshape, trails


class Disguised(Reshape):
    kinds = frozenset(Reshape.kinds) - families.RESHAPES - {"PACK", "UNPACK"}


class Pointwise(View):
    """An op that does the same to every element, and so does not care about the shape."""

    kinds = families.UNARY | families.BINARY - {"PRELU"}

    def parse(self) -> bool:
        computed = [t for t in self.op.operands if not (t.is_constant and t.shape in ((), (1,)))]
        if len(computed) != 1 or not computed[0].shape:
            return False
        self.x = computed[0]
        return not any(t.quant and t.quant.per_channel for t in (self.x, self.out))


class Broadcasting(Binary):
    kinds = families.ARITHMETIC | {"MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE"}


def _reshaped_by(last: Reshape, x: Tensor) -> Tensor:
    if last.op.kind == "RESHAPE" and not (x.shape == last.after and last.after.count(-1) < 2):
        return redo(last.op, {0: x})
    return reshape(x, last.after)


@rule(Fidelity.EXACT)
def remove_noop(op: Reshape) -> Tensor | None:
    """reshape, pad, slice, resize, tile or concatenation that changes nothing  =>  nothing"""
    return op.x if op.is_identity else None


@rule(Fidelity.EXACT)
def merge_reshapes(first: Reshape, second: Reshape) -> Tensor:
    """squeeze -> expand_dims -> reshape  =>  one reshape, or none"""
    return _reshaped_by(second, first.x)


@rule(Fidelity.EXACT)
def replace_by_reshape(op: Disguised) -> Tensor | None:
    """transpose, gather, slice or broadcast_to that only reshapes  =>  reshape"""
    return None if op.is_identity else reshape(op.x, op.after)


@rule(Fidelity.EXACT)
def merge_reshapes_across_pointwise(last: Reshape) -> Tensor | None:
    """reshape -> tanh -> reshape  =>  tanh -> reshape"""
    for trail in trails(last.x, Pointwise):
        first = Reshape.behind(trail.source)
        if first and first.before and trail.steps and trail.is_private:
            require_unshared(first.out)
            return _reshaped_by(last, trail.replay(first.x, retype=False))
    return None


@rule(Fidelity.EXACT)
def merge_reshapes_across_pad(first: Reshape, pad: Pad, last: Reshape) -> Tensor | None:
    """squeeze -> pad -> expand_dims  =>  pad"""
    ours, theirs = _long_axes(last.before), _long_axes(last.after)
    sizes = [
        [shape[a] for a in axes] for shape, axes in ((last.before, ours), (last.after, theirs))
    ]
    if sizes[0] != sizes[1] or sizes[0].count(-1) > 1 or len(last.after) > max(4, len(last.before)):
        return None
    require_unshared(pad.out)
    amounts, shape = [(0, 0)] * len(last.after), list(last.after)
    for old, new in zip(ours, theirs, strict=True):
        amounts[new], shape[new] = pad.amounts[old], pad.before[old]
    flat = [list(pair) for pair in amounts]
    return redo(pad.op, {0: reshape(first.x, tuple(shape)), 1: flat})


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


@rule(Fidelity.EXACT)
def remove_reshape_before_fc(flatten: Reshape, fc: FullyConnected) -> Tensor | None:
    """reshape -> fully_connected  =>  fully_connected, which flattens by itself"""
    if fc.op.options["keep_num_dims"] and len(flatten.after) != 2:
        return None
    require(1 < len(flatten.before) <= 4, "not every delegate flattens an input of this rank")
    return redo(fc.op, {0: flatten.x}, keep_num_dims=False)


@rule(Fidelity.EXACT)
def remove_reshape_after_fc(fc: FullyConnected, last: Reshape) -> Tensor | None:
    """fully_connected -> reshape  =>  fully_connected, with or without keep_num_dims"""
    (count, depth), first = fc.filter, Reshape.behind(fc.x)
    for x in (fc.x, first.x) if first else (fc.x,):
        keeps = x.shape == (*last.after[:-1], depth) and len(last.after) > 2
        if (keeps or len(last.after) == 2) and last.after[-1] == count and last.after.count(-1) < 2:
            require_unshared(fc.out)
            return redo(fc.op, {0: x}, keep_num_dims=keeps)
    if first and fc.op.options["keep_num_dims"] and 1 < len(first.before) <= 4:
        require_unshared(first.out, fc.out)
        return _reshaped_by(last, redo(fc.op, {0: first.x}, keep_num_dims=False))
    return None


@rule(Fidelity.EXACT)
def remove_reshape_before_broadcast(expand: Reshape, op: Broadcasting) -> Tensor | None:
    """reshape([8] to [1, 1, 8]) -> add  =>  add, which broadcasts by itself"""
    added = len(expand.after) - len(expand.before)
    if added <= 0 or expand.after != (1,) * added + expand.before or expand.after.count(-1) > 1:
        return None
    other = op.other(expand.out)
    if other is expand.out or len(other.shape or ()) < len(expand.after):
        return None
    require_unshared(expand.out)
    return redo(op.op, {op.op.inputs.index(expand.out): expand.x})


@rule(Fidelity.ROUNDING)
def remove_reshape_after_reduction(reduction: Reduction, last: Reshape) -> Proposal | None:
    """mean -> reshape  =>  mean, with or without keep_dims"""
    flipped = redo(reduction.op, keep_dims=not reduction.keeps_axes)
    if flipped.shape != last.after or last.after.count(-1) > 1:
        return None
    require_unshared(reduction.out)
    # Some runtimes have a kernel of their own for a MEAN that keeps its axes.
    return Proposal(last.op, {last.out: flipped}, is_exact=reduction.op.kind != "MEAN")


@rule(Fidelity.ROUNDING)
def merge_reductions(first: Reduction, second: Reduction) -> Proposal | None:
    """mean(width) -> mean(height)  =>  mean(height, width)"""
    if first.op.kind != second.op.kind or first.keeps_axes != second.keeps_axes:
        return None
    if first.out.dtype is not DType.FLOAT32 and not first.out.is_quantized:
        return None
    require_unshared(first.out)
    require(first.x.encoding == first.out.encoding, "the first one changes the quantization")
    require(first.op.kind != "SUM" or not first.out.is_quantized, "the first sum can saturate")
    left = [a for a in range(len(first.before)) if first.keeps_axes or a not in first.axes]
    axes = sorted({*first.axes, *(left[axis] for axis in second.axes)})
    merged = redo(second.op, {0: first.x, 1: axes})
    return Proposal(second.op, {second.out: merged}, first.op.kind in ("REDUCE_MAX", "REDUCE_MIN"))
