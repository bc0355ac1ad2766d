"""Explicit padding."""

from collections.abc import Sequence

from tflite_post.analysis.ranges import value_range
from tflite_post.ir import Op, Padding, Shape, Tensor
from tflite_post.ops.operands import same_padding
from tflite_post.rewrite import Fidelity, redo, require, require_unshared, reshape, rule
from tflite_post.views import Convolution, MaxPool, Pad, Reshape

Amounts = list[tuple[int, int]]
_NOT_ZEROS = "it does not fill with zeros"


class ConstantPad(Pad):
    kinds = ("PAD", "PADV2")


def pad_after(pad: Pad, last: Reshape) -> tuple[Shape, Amounts] | None:
    """The shape to pad, and by how much, if the pad were to come after the reshape."""
    new_axes = last.new_axes
    if new_axes is None or 0 in pad.before:
        return None
    shape, amounts = list(last.after), [(0, 0)] * len(last.after)
    for old, new in new_axes.items():
        shape[new], amounts[new] = pad.before[old], pad.amounts[old]
    return tuple(shape), amounts


@rule(Fidelity.EXACT)
def merge_pads(first: ConstantPad, second: ConstantPad) -> Tensor:
    """pad -> pad  =>  pad"""
    require(first.fill is not None and first.fill == second.fill, "they fill with different values")
    require_unshared(first.out)
    pairs = zip(first.amounts, second.amounts, strict=True)
    return redo(second.op, {0: first.x, 1: [[a + c, b + d] for (a, b), (c, d) in pairs]})


@rule(Fidelity.EXACT)
def pad_into_conv(pad: ConstantPad, conv: Convolution) -> Tensor | None:
    """pad -> conv[valid]  =>  conv[same]"""
    if conv.is_transposed:
        return None
    require(pad.fill == pad.zero, _NOT_ZEROS)
    return _as_same(pad.x, pad.amounts, conv.op, conv.axes, conv.spans)


@rule(Fidelity.EXACT)
def pad_into_conv_1d(pad: ConstantPad, expand: Reshape, conv: Convolution) -> Tensor | None:
    """pad -> expand_dims -> conv[valid]  =>  expand_dims -> conv[same]"""
    moved = pad_after(pad, expand)
    if moved is None or conv.is_transposed:
        return None
    require(pad.fill == pad.zero, _NOT_ZEROS)
    require_unshared(pad.out, expand.out)
    shape, amounts = moved
    x = redo(expand.op, {0: pad.x}) if expand.op.kind == "EXPAND_DIMS" else reshape(pad.x, shape)
    return _as_same(x, amounts, conv.op, conv.axes, conv.spans)


@rule(Fidelity.EXACT)
def pad_into_max_pool(pad: ConstantPad, pool: MaxPool) -> Tensor:
    """relu -> pad -> max_pool[valid]  =>  relu -> max_pool[same]"""
    never_wins = pad.fill is not None and pad.fill <= value_range(pad.x).low
    require(never_wins, "the padding could be the largest value in a window")
    window = pool.op.options["filter_height"], pool.op.options["filter_width"]
    return _as_same(pad.x, pad.amounts, pool.op, "hw", window)


def _as_same(x: Tensor, amounts: Amounts, op: Op, axes: str, spans: Sequence[int]) -> Tensor:
    """`op` on `x`, where it read `x` padded by `amounts`."""
    require(op.options["padding"] == Padding.VALID or max(spans) == 1, "the op already pads")
    require(amounts[0] == amounts[-1] == (0, 0), "it pads the batch or the channels")
    sizes = x.dims[1:-1]
    for axis, size, span, pair in zip(axes, sizes, spans, amounts[1:-1], strict=True):
        stride = op.options[f"stride_{axis}"]
        is_known = size != -1 or stride == 1 or span == 1
        require(is_known, "with a stride, SAME depends on a size that is dynamic")
        # Where the size does not matter, one stride stands for it.
        is_same = _equals_same(pair, stride if size == -1 else size, span, stride)
        require(is_same, "SAME would pad by other amounts")
    return redo(op, {0: x}, padding=Padding.SAME.value)


def _equals_same(amounts: tuple[int, int], size: int, span: int, stride: int) -> bool:
    """Whether SAME gives the same windows. Padding past the last one does not matter."""
    before, _ = same_padding(size, span, stride)
    windows = (size + sum(amounts) - span) // stride + 1
    return amounts[0] == before and windows == -(-size // stride)
