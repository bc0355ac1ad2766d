"""Equivalents for the forms that a vendor's kernels for TFLite Micro get wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflite_post.ir import DType, Op, Padding, Shape, Tensor, is_static
from tflite_post.passes.legalize.lowerings import _lowering
from tflite_post.passes.simplify.weights import new_bias
from tflite_post.rewrite import Fidelity, emit, redo, reshape
from tflite_post.targets.micro.kernels import same_amounts
from tflite_post.views import Convolution, FullyConnected, Pad, Transpose


@_lowering(Fidelity.EXACT)
def transpose_in_steps(op: Op) -> Tensor | None:
    """Of four axes at most: each brings one run of axes forward, past those that it overtakes."""
    transpose = Transpose.of(op)
    if not transpose or len(transpose.order) <= 4 or not is_static(transpose.before):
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


@_lowering(Fidelity.EXACT)
def merge_leading_axes(op: Op) -> Tensor | None:
    """For an op that treats its first two axes alike."""
    if op.kind not in ("BATCH_MATMUL", "MAXIMUM", "MINIMUM") or not is_static(op.out.shape):
        return None
    shape = op.out.shape
    if len(shape) <= 4 or not all(is_static(tensor.shape) for tensor in op.operands):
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


@_lowering(Fidelity.LOSSY)
def widen_bias(op: Op) -> Tensor | None:
    """LiteRT rounds the sums of the two types of bias in different ways."""
    conv = Convolution.of(op)
    if not conv or not conv.is_transposed or conv.x.dtype is not DType.INT16 or not conv.bias:
        return None
    if conv.bias.dtype is not DType.INT32 or (value := conv.bias.value) is None:
        return None
    bias = Tensor.constant(value.astype(np.int64), conv.bias.quant)
    return redo(op, {conv.bias_position: bias}, quantized_bias_type=0)


@_lowering(Fidelity.EXACT)
def compare_with_zero(op: Op) -> Tensor | None:
    if op.kind != "CAST" or op.out.dtype is not DType.BOOL:
        return None
    x = op.input(0)
    if x.dtype not in (DType.FLOAT32, DType.INT32, DType.INT64):
        return None
    return emit("NOT_EQUAL", x, np.zeros((), x.dtype.numpy), like=DType.BOOL)


@_lowering(Fidelity.EXACT)
def pad_explicitly(op: Op) -> Tensor | None:
    conv = Convolution.of(op) if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") else None
    if not conv or not conv.pads or -1 in (conv.x.shape or ())[1:]:
        return None
    padded = emit("PAD", conv.x, [(0, 0), *same_amounts(op), (0, 0)])
    return redo(op, {0: padded}, padding=Padding.VALID.value)


@_lowering(Fidelity.EXACT)
def pad_by_concatenation(op: Op) -> Tensor | None:
    pad = Pad.of(op)
    if not pad or pad.fill is None or not is_static(pad.before):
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


@_lowering(Fidelity.LOSSY)
def use_pointwise_convolution(op: Op) -> Tensor | None:
    """Every vendor's convolution takes a scale for each channel. LiteRT's rounds in its own way."""
    fc = FullyConnected.of(op)
    if not fc or not fc.x.is_quantized or not is_static(fc.x.shape) or not is_static(fc.out.shape):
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
        options[field] = op.options[field]
    return reshape(emit("CONV_2D", rows, weights, bias, like=fc.out, **options), fc.out.shape)
