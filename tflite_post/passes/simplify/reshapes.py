"""Ops that only change a shape, whatever they are called."""

from tflite_post.ir import Shape, Tensor
from tflite_post.ops import kinds as families
from tflite_post.passes.simplify.pads import pad_after
from tflite_post.passes.simplify.quantization import Requantize, Rescaler, rescaled
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    Trail,
    View,
    redo,
    require,
    require_unshared,
    reshape,
    rule,
)
from tflite_post.views import Binary, FullyConnected, Pad, Reduction, Reshape, ReshapeOrNoop

_COMMON_RANK = 4  # every kernel and delegate takes this many axes


class DisguisedReshape(Reshape):
    kinds = frozenset(Reshape.kinds) - families.RESHAPES - {"PACK", "UNPACK"}


class Pointwise(View):
    """An op that does the same to every element, and so does not care about the shape.

    Only one op reads its result, so that it may move.
    """

    kinds = families.UNARY | families.BINARY - {"PRELU"}

    def parse(self) -> bool:
        data = {t for t in self.op.operands if not (t.is_constant and t.shape in ((), (1,)))}
        if len(data) != 1 or len(self.out.readers) > 1:
            return False
        (self.x,) = data
        is_per_channel = self.x.is_per_channel or self.out.is_per_channel
        return self.x.shape == self.out.shape and not is_per_channel


class Broadcasting(Binary):
    kinds = families.ARITHMETIC | {"MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE"}


def _reshaped_by(last: Reshape, x: Tensor) -> Tensor:
    """What `last` gives, from the same elements in another shape."""
    if last.op.kind == "RESHAPE" and (x.shape != last.after or last.may_trade_sizes):
        return redo(last.op, {0: x})  # its shape may be computed
    return reshape(x, last.after)


def _undoes(last: Reshape, first: Reshape) -> bool:
    return first.before == last.after and not (first.may_trade_sizes or last.may_trade_sizes)


def _replayed(trail: Trail[Pointwise], x: Tensor) -> Tensor:
    """The trail's steps on `x`, which holds the elements of its source in another shape."""
    rank, old_rank = x.rank, trail.source.rank
    broadcasts = any(step.op.kind in families.BINARY for step in trail.steps)
    fits = 0 < rank <= max(_COMMON_RANK, old_rank)
    require(fits or not broadcasts, "an op in between may not broadcast at this rank")
    return trail.replay(x, retype=False)


@rule(Fidelity.EXACT)
def remove_noop(op: ReshapeOrNoop) -> Tensor | None:
    """reshape, pad, slice, resize, tile or concatenation that changes nothing  =>  nothing"""
    return op.x if op.is_identity else None


@rule(Fidelity.EXACT)
def merge_reshapes(first: Reshape, second: Reshape) -> Tensor:
    """squeeze -> expand_dims -> reshape  =>  one reshape, or none"""
    return first.x if _undoes(second, first) else _reshaped_by(second, first.x)


@rule(Fidelity.EXACT)
def replace_by_reshape(op: DisguisedReshape) -> Tensor | None:
    """transpose, gather, slice or broadcast_to that only reshapes  =>  reshape"""
    return None if op.is_identity else reshape(op.x, op.after)


@rule(Fidelity.EXACT)
def merge_reshapes_across_pointwise(
    first: Reshape, trail: Trail[Pointwise], last: Reshape
) -> Tensor | None:
    """reshape -> tanh -> reshape  =>  tanh -> reshape"""
    if not trail.steps:
        return None
    require_unshared(first.out)
    y = _replayed(trail, first.x)
    return y if _undoes(last, first) else _reshaped_by(last, y)


@rule(Fidelity.EXACT)
def merge_reshapes_across_pad(first: Reshape, pad: Pad, last: Reshape) -> Tensor | None:
    """squeeze -> pad -> expand_dims  =>  pad"""
    moved = pad_after(pad, last)
    if moved is None or len(last.after) > max(_COMMON_RANK, len(last.before)):
        return None
    require_unshared(pad.out)
    shape, amounts = moved
    is_restored = first.before == shape and not first.may_trade_sizes
    x = first.x if is_restored else reshape(first.x, shape)
    return redo(pad.op, {0: x, 1: amounts})


@rule(Fidelity.LOSSY)
def fold_requantize_across_reshape(
    producer: Rescaler, move: Reshape, requantize: Requantize
) -> Tensor:
    """conv -> reshape -> quantize  =>  conv, at the new scale -> reshape

    A RELU that changes the scale goes the same way, as after a dilated Conv1D.
    """
    require_unshared(producer.out, move.out)
    y = rescaled(producer, requantize)
    return redo(move.op, {0: y}, like=y) if move.op.kind == "RESHAPE" else reshape(y, move.after)


@rule(Fidelity.EXACT)
def remove_reshape_before_fc(flatten: Reshape, fc: FullyConnected) -> Tensor | None:
    """reshape -> fully_connected  =>  fully_connected, which flattens by itself"""
    if fc.op.options["keep_num_dims"] and len(flatten.after) != 2:
        return None
    require(_can_flatten(flatten), "not every delegate flattens an input of this rank")
    return redo(fc.op, {0: flatten.x}, keep_num_dims=False)


def _can_flatten(flatten: Reshape) -> bool:
    return 1 < len(flatten.before) <= _COMMON_RANK


@rule(Fidelity.EXACT)
def remove_reshape_after_fc(
    fc: FullyConnected, trail: Trail[Pointwise], last: Reshape
) -> Tensor | None:
    """fully_connected -> reshape  =>  fully_connected, with or without keep_num_dims

    Also with pointwise ops in between.
    """
    first = Reshape.behind(fc.x)
    for x in (fc.x, first.x) if first else (fc.x,):
        if _can_give(fc, x, last.after):
            require_unshared(fc.out)
            return _replayed(trail, redo(fc.op, {0: x}, keep_num_dims=len(last.after) > 2))
    if first and fc.op.options["keep_num_dims"] and _can_flatten(first):
        require_unshared(first.out, fc.out)
        rows = redo(fc.op, {0: first.x}, keep_num_dims=False)
        return _reshaped_by(last, _replayed(trail, rows))
    return None


def _can_give(fc: FullyConnected, x: Tensor, shape: Shape) -> bool:
    """Whether the op, on `x`, can write its result in this shape."""
    units, depth = fc.filter
    if len(shape) < 2 or shape[-1] != units or shape.count(-1) > 1:
        return False
    return len(shape) == 2 or x.shape == (*shape[:-1], depth)


@rule(Fidelity.EXACT)
def remove_reshape_before_broadcast(expand: Reshape, op: Broadcasting) -> Tensor | None:
    """reshape([8] to [1, 1, 8]) -> add  =>  add, which broadcasts by itself"""
    added = len(expand.after) - len(expand.before)
    if added <= 0 or expand.after != (1,) * added + expand.before or expand.may_trade_sizes:
        return None
    other = op.other(expand.out)
    if other is expand.out or other.rank < len(expand.after):
        return None
    require_unshared(expand.out)
    return redo(op.op, {op.op.inputs.index(expand.out): expand.x})


@rule(Fidelity.ROUNDING)
def remove_reshape_after_reduction(
    reduction: Reduction, trail: Trail[Pointwise], last: Reshape
) -> Proposal | None:
    """mean -> reshape  =>  mean, with or without keep_dims

    Also with pointwise ops in between.
    """
    flipped = redo(reduction.op, keep_dims=not reduction.keeps_axes)
    if flipped.shape != last.after or last.may_trade_sizes:
        return None
    require_unshared(reduction.out)
    # Some runtimes have a kernel of their own for a MEAN that keeps its axes.
    is_exact = reduction.op.kind != "MEAN"
    return Proposal(last.op, {last.out: _replayed(trail, flipped)}, is_exact)


@rule(Fidelity.ROUNDING)
def merge_reductions(first: Reduction, second: Reduction) -> Proposal | None:
    """mean(width) -> mean(height)  =>  mean(height, width)"""
    kind, middle = first.op.kind, first.out
    if kind != second.op.kind or first.keeps_axes != second.keeps_axes:
        return None
    is_real = middle.dtype.is_float or middle.is_quantized
    require_unshared(middle)
    require(is_real or kind != "MEAN", "the first mean is cut to an integer")
    require(first.x.encoding == middle.encoding, "the first one changes the quantization")
    require(kind != "SUM" or not middle.is_quantized, "the first sum can saturate")
    left = [a for a in range(len(first.before)) if first.keeps_axes or a not in first.axes]
    axes = sorted({*first.axes, *(left[axis] for axis in second.axes)})
    merged = redo(second.op, {0: first.x, 1: axes})
    is_exact = not is_real or kind in ("REDUCE_MAX", "REDUCE_MIN")
    return Proposal(second.op, {second.out: merged}, is_exact)
