"""Equivalents for the forms that a vendor's kernels for TFLite Micro get wrong."""

import math
from collections.abc import Sequence

import numpy as np

from tflite_post.ir import DType, Padding, Shape, Tensor, is_static
from tflite_post.passes.simplify.casts import Cast
from tflite_post.passes.simplify.weights import new_bias
from tflite_post.rewrite import Fidelity, View, emit, redo, reshape, rule
from tflite_post.rewrite.build import can_spell
from tflite_post.targets.micro.kernels import same_amounts
from tflite_post.views import Convolution, FullyConnected, Pad, Transpose


class Batched(View):
    """An op that treats its leading axes alike."""

    kinds = ("BATCH_MATMUL", "MAXIMUM", "MINIMUM")


@rule(Fidelity.EXACT)
def transpose_in_steps(transpose: Transpose) -> Tensor | None:
    """transpose of over four axes  =>  several of four axes

    Each brings one run of axes forward, past those that it overtakes.
    """
    if len(transpose.order) <= 4 or not is_static(transpose.before):
        return None
    x, sizes = transpose.x, transpose.before
    wanted = [axis for axis in transpose.order if sizes[axis] != 1]
    present = sorted(wanted)
    for done in range(len(wanted)):
        start = stop = present.index(wanted[done])
        while stop < len(present) and present[stop] == wanted[done + stop - start]:
            stop += 1
        if start > done:
            groups = present[:done], present[done:start], present[start:stop], present[stop:]
            x = reshape(x, tuple(math.prod(sizes[axis] for axis in group) for group in groups))
            x = emit("TRANSPOSE", x, [0, 2, 1, 3])
            present = groups[0] + groups[2] + groups[1] + groups[3]
    return reshape(x, transpose.after)


@rule(Fidelity.EXACT)
def merge_leading_axes(batched: Batched) -> Tensor | None:
    """batch_matmul, maximum or minimum of five axes  =>  of four, between reshapes"""
    op, shape = batched.op, batched.out.shape
    if not is_static(shape) or len(shape) <= 4 or not all(is_static(t.shape) for t in op.operands):
        return None
    operands = [(tensor, _with_rank(tensor.sizes, len(shape))) for tensor in op.operands]
    if any(sizes[:2] not in (shape[:2], (1, 1)) for _, sizes in operands):
        return None
    merged = [
        _reshaped(tensor, (sizes[0] * sizes[1], *sizes[2:])) if len(tensor.sizes) > 3 else tensor
        for tensor, sizes in operands
    ]
    return reshape(redo(op, dict(enumerate(merged))), shape)


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    if (value := x.value) is None or (x.quant and x.quant.per_channel):
        return reshape(x, shape)
    return Tensor.constant(value.reshape(shape), x.quant)


@rule(Fidelity.LOSSY)
def widen_bias(conv: Convolution) -> Tensor | None:
    """int16 transpose_conv with an int32 bias  =>  with an int64 one

    Lossy, since LiteRT rounds the sums of the two in different ways.
    """
    if not conv.is_transposed or conv.x.dtype is not DType.INT16 or not conv.bias:
        return None
    if conv.bias.dtype is not DType.INT32 or (value := conv.bias.value) is None:
        return None
    bias = Tensor.constant(value.astype(np.int64), conv.bias.quant)
    return redo(conv.op, {conv.bias_position: bias}, quantized_bias_type=0)


@rule(Fidelity.EXACT)
def compare_with_zero(cast: Cast) -> Tensor | None:
    """cast to bool  =>  x != 0"""
    x = cast.x
    if cast.out.dtype is not DType.BOOL or x.dtype not in (DType.FLOAT32, DType.INT32, DType.INT64):
        return None
    return emit("NOT_EQUAL", x, np.zeros((), x.dtype.numpy), like=DType.BOOL)


@rule(Fidelity.EXACT)
def pad_explicitly(conv: Convolution) -> Tensor | None:
    """conv[same]  =>  pad -> conv[valid]"""
    op = conv.op
    if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or not conv.pads or -1 in conv.x.dims[1:]:
        return None
    padded = emit("PAD", conv.x, [(0, 0), *same_amounts(op), (0, 0)])
    return redo(op, {0: padded}, padding=Padding.VALID.value)


@rule(Fidelity.EXACT)
def pad_by_concatenation(pad: Pad) -> Tensor | None:
    """pad  =>  concatenation with constants"""
    if pad.fill is None or not (is_static(pad.before) and pad.x.dtype.is_plain):
        return None
    x = pad.x
    for axis, amounts in enumerate(pad.amounts):
        if any(amounts):
            before, after = (_filling(x, axis, amount, pad.fill) for amount in amounts)
            x = emit("CONCATENATION", *before, x, *after, axis=axis)
    return x


def _filling(x: Tensor, axis: int, amount: int, fill: float) -> Sequence[Tensor]:
    shape = (*x.sizes[:axis], amount, *x.sizes[axis + 1 :])
    return [Tensor.constant(np.full(shape, fill, x.dtype.numpy), x.quant)] * bool(amount)


@rule(Fidelity.EXACT)
def use_flat_fully_connected(fc: FullyConnected) -> Tensor | None:
    """fully_connected on any shape  =>  reshape to rows -> fully_connected -> reshape"""
    if fc.x.shape is None or fc.x.shape[1:] == fc.filter[1:] or not can_spell(fc.out.shape):
        return None
    count = math.prod(fc.x.shape) // fc.filter[1] if is_static(fc.x.shape) else -1
    rows = reshape(fc.x, (count, fc.filter[1]))
    return reshape(redo(fc.op, {0: rows, 2: fc.bias}, keep_num_dims=False), fc.out.shape)


@rule(Fidelity.LOSSY)
def use_pointwise_convolution(fc: FullyConnected) -> Tensor | None:
    """fully_connected with a scale per channel  =>  reshape -> 1x1 conv -> reshape

    Lossy, since LiteRT's two kernels round in different ways.
    """
    if not fc.x.is_quantized or not is_static(fc.x.shape) or not is_static(fc.out.shape):
        return None
    stored, quant = fc.weights.data, fc.weights.quant
    if stored is None or not quant or not quant.per_channel or fc.weights.extras.sparsity:
        return None
    units, depth = fc.filter
    weights = Tensor(fc.weights.dtype, (units, 1, 1, depth), quant, stored)
    bias = fc.bias or new_bias(fc, np.zeros(units), fc.x, fc.weights)
    rows = reshape(fc.x, (1, 1, math.prod(fc.x.shape) // depth, depth))
    options = {"padding": Padding.VALID.value, "stride_h": 1, "stride_w": 1}
    for field in ("fused_activation_function", "quantized_bias_type"):
        options[field] = fc.op.options[field]
    return reshape(emit("CONV_2D", rows, weights, bias, like=fc.out, **options), fc.out.shape)
