"""Explicit padding."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_post.analysis.operands import same_padding
from tflite_post.analysis.ranges import value_range
from tflite_post.ir import Op, Padding, Tensor
from tflite_post.rewrite import Fidelity, View, redo, require, require_unshared, rule
from tflite_post.views import Convolution, Pad


class ConstantPad(Pad):
    kinds = ("PAD", "PADV2")


class MaxPool(View):
    kinds = ("MAX_POOL_2D",)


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
    require(pad.fill == pad.zero, "it does not fill with zeros")
    return _as_same(pad, conv.op, conv.axes, conv.spans)


@rule(Fidelity.EXACT)
def pad_into_max_pool(pad: ConstantPad, pool: MaxPool) -> Tensor:
    """relu -> pad -> max_pool[valid]  =>  relu -> max_pool[same]"""
    never_wins = pad.fill is not None and pad.fill <= value_range(pad.x).low
    require(never_wins, "the padding could be the largest value in a window")
    options = pool.op.options
    return _as_same(pad, pool.op, "hw", (options["filter_height"], options["filter_width"]))


def _as_same(pad: Pad, op: Op, axes: str, spans: Sequence[int]) -> Tensor:
    is_unpadded = op.options["padding"] == Padding.VALID or max(spans) == 1
    require(is_unpadded, "the op already pads")
    require(pad.amounts[0] == pad.amounts[-1] == (0, 0), "it pads the batch or the channels")
    for axis, size, span, amounts in zip(
        axes, pad.before[1:], spans, pad.amounts[1:], strict=False
    ):
        stride = op.options[f"stride_{axis}"]
        if size == -1:
            require(
                stride == 1 or span == 1, "with a stride, SAME depends on a size that is dynamic"
            )
            fits = amounts == same_padding(stride, span, stride)
        else:  # cells past the last window do not matter
            before, after = same_padding(size, span, stride)
            windows = (size + sum(amounts) - span) // stride + 1
            fits = amounts[0] == before and amounts[1] >= after and windows == -(-size // stride)
        require(fits, "SAME would pad by other amounts")
    return redo(op, {0: pad.x}, padding=Padding.SAME.value)
