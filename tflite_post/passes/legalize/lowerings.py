"""Equivalents for an op that a target lacks. They apply only where they lower its cost."""

import math

import numpy as np

from tflite_post.format.leaves import OP_CODES
from tflite_post.ir import Activation, Array, DType, Op, Quant, Shape, Tensor, is_static
from tflite_post.ops import kinds as families
from tflite_post.ops.activations import Interval, stored_bounds, type_range
from tflite_post.ops.features import MICRO_MAX_INPUTS, holds
from tflite_post.ops.operands import ints
from tflite_post.ops.quantization import to_real, to_stored
from tflite_post.passes.simplify.weights import channel_norms, new_bias, real_bias
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    View,
    constant_value,
    emit,
    redo,
    require,
    reshape,
    rule,
)
from tflite_post.rewrite.build import can_spell, emit_many
from tflite_post.runtime import pieces, sandbox
from tflite_post.targets.broadcasts import broadcasts
from tflite_post.views import (
    Activated,
    BroadcastTo,
    Concatenation,
    FullyConnected,
    Linear,
    ReshapeOrNoop,
    Select,
)

_MAX_ELEMENTS = 1 << 22  # of a widened constant; a larger one is broadcast by an op
_MAX_TILES = 1000
_MAX_ERROR = 0.03  # what the check allows a lossy step
_TOO_COARSE = "one scale is too coarse for its weights, so convert it with per-tensor dense layers"


class AnyOp(View):
    kinds = OP_CODES.keys()


class Relu(View):
    kinds = families.RELUS


class Broadcasting(View):
    kinds = families.BINARY | {"SELECT_V2"}


class Tile(View):
    kinds = ("TILE",)


class Split(View):
    kinds = ("SPLIT",)


class HardSwish(View):
    kinds = ("HARD_SWISH",)


class Gelu(View):
    kinds = ("GELU",)


@rule(Fidelity.EXACT)
def expand_constant(view: AnyOp) -> Tensor | None:
    """dequantize, densify or another op on constants  =>  its result"""
    op = view.op
    if len(op.outputs) != 1 or not op.out.dtype.is_plain or not all(t.data for t in op.operands):
        return None
    is_half = op.kind == "DEQUANTIZE" and view.x.dtype is DType.FLOAT16
    value = constant_value(op.out) if is_half else None
    return _evaluated(op) if value is None else Tensor.constant(value)


def _evaluated(op: Op) -> Tensor | None:
    """The result of an op on constants, if LiteRT can compute it."""
    try:
        (value,) = sandbox.call(pieces.evaluate, bytes(pieces.excerpt([op])[1]))
    except sandbox.RunError:
        return None
    return None if value is None else Tensor.constant(value, op.out.quant)


@rule(Fidelity.ROUNDING)
def use_dense_weights(fc: FullyConnected) -> Tensor | None:
    """fully_connected with sparse weights  =>  with dense ones"""
    if not fc.weights.extras.sparsity:
        return None
    dense = _evaluated(Op("DENSIFY", [fc.weights], [fc.weights.like(fc.filter)]))
    return dense and redo(fc.op, {1: dense})


@rule(Fidelity.EXACT)
def unfuse_activation(fused: Activated) -> Tensor | None:
    """transpose_conv[relu]  =>  transpose_conv -> relu"""
    if (name := fused.activation) is None or name == "NONE":
        return None
    bare = redo(fused.op, fused_activation_function=0)
    if bare.dtype is DType.FLOAT32 and name in ("RELU", "RELU6"):
        return emit(name, bare)
    return _clamped(bare, stored_bounds(name, bare))


def _clamped(x: Tensor, bounds: Interval) -> Tensor:
    for kind, bound, limit in zip(("MAXIMUM", "MINIMUM"), bounds, type_range(x), strict=True):
        if bound != limit:
            x = emit(kind, x, Tensor.constant(np.array(bound, x.dtype.numpy), x.quant))
    return x


@rule(Fidelity.EXACT)
def spell_out_relu(relu: Relu) -> Tensor | None:
    """relu_0_to_1 and the like  =>  maximum -> minimum"""
    if relu.x.encoding != relu.out.encoding:
        return None
    return _clamped(relu.x, stored_bounds(relu.op.kind, relu.out))


@rule(Fidelity.LOSSY)
def split_requantizing_relu(relu: Relu) -> Tensor | None:
    """relu that changes the scale  =>  quantize -> maximum -> minimum"""
    if relu.x.encoding == relu.out.encoding:
        return None
    return _clamped(emit("QUANTIZE", relu.x, like=relu.out), stored_bounds(relu.op.kind, relu.out))


@rule(Fidelity.EXACT)
def use_reshape(move: ReshapeOrNoop) -> Tensor | None:
    """expand_dims or another op that moves nothing  =>  reshape"""
    if move.op.kind == "RESHAPE":  # a new one has no empty table of options
        return redo(move.op) if holds("no_new_shape", move.op) else None
    return reshape(move.x, move.after) if can_spell(move.after) else None


@rule(Fidelity.ROUNDING)
def make_broadcast_explicit(binary: Broadcasting) -> Proposal | None:
    """x + y  =>  x + broadcast_to(y), or a wider constant

    It is exact, except for POW, whose kernel multiplies out a single whole exponent.
    """
    op, shape = binary.op, binary.out.shape
    if not broadcasts(op) or not is_static(shape):
        return None
    value = redo(op, {at: _widened(tensor, shape) for at, tensor in enumerate(op.operands)})
    return Proposal(op, {op.out: value}, is_exact=op.kind != "POW")


def _widened(tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.shape == shape:
        return tensor
    value = tensor.value if tensor.is_constant else constant_value(tensor)
    if value is None or not 0 < math.prod(shape) < _MAX_ELEMENTS:
        return emit("BROADCAST_TO", tensor, shape)
    return Tensor.constant(np.broadcast_to(value, shape), tensor.quant)


@rule(Fidelity.EXACT)
def broadcast_by_tiling(broadcast: BroadcastTo) -> Tensor | None:
    """broadcast_to  =>  tile"""
    x, shape = broadcast.x, broadcast.out.shape
    if not (is_static(x.shape) and is_static(shape) and all(shape)):
        return None
    padded = (1,) * (len(shape) - len(x.shape)) + x.shape
    times = [wide // narrow for wide, narrow in zip(shape, padded, strict=True)]
    return emit("TILE", reshape(x, padded), times)


@rule(Fidelity.EXACT)
def tile_by_concatenation(tile: Tile) -> Tensor | None:
    """tile  =>  concatenation"""
    x, times = tile.x, ints(tile.op.input(1))
    if times is None or not all(0 < count <= _MAX_TILES for count in times):
        return None
    for axis, count in enumerate(times):
        x = _joined([x] * count, axis)
    return x


@rule(Fidelity.EXACT)
def nest_concatenation(join: Concatenation) -> Tensor | None:
    """concatenation of over 10 parts  =>  several"""
    parts, axis, most = join.op.operands, join.op.options["axis"], MICRO_MAX_INPUTS
    if len(parts) <= most:
        return None
    while len(parts) > 1:
        parts = [_joined(parts[at : at + most], axis) for at in range(0, len(parts), most)]
    return parts[0]


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return emit("CONCATENATION", *parts, axis=axis) if len(parts) > 1 else parts[0]


@rule(Fidelity.EXACT)
def use_split_v(split: Split) -> list[Tensor] | None:
    """split  =>  split_v"""
    axes, count = ints(split.op.input(0)), len(split.op.outputs)
    if not axes or not split.out.shape or (size := split.out.shape[axes[0]]) == -1:
        return None
    return emit_many(count, "SPLIT_V", split.x, [size] * count, axes[0], num_splits=count)


@rule(Fidelity.EXACT)
def swap_select(select: Select) -> Tensor | None:
    """select or select_v2  =>  the other"""
    op = select.op
    # A dynamic size may turn out to be 1, which only SELECT_V2 broadcasts.
    may_broadcast = op.kind == "SELECT_V2" and not is_static(op.out.shape)
    if may_broadcast or len({tensor.shape for tensor in op.operands}) > 1:
        return None
    return emit("SELECT_V2" if op.kind == "SELECT" else "SELECT", *op.operands)


@rule(Fidelity.EXACT)
def use_plain_fully_connected(fc: FullyConnected) -> Tensor | None:
    """fully_connected with two inputs or keep_num_dims  =>  with three inputs -> reshape"""
    if not fc.op.options["keep_num_dims"]:
        return redo(fc.op, {2: fc.bias}) if len(fc.op.inputs) < 3 else None
    if not can_spell(fc.out.shape):
        return None
    return reshape(redo(fc.op, {2: fc.bias}, keep_num_dims=False), fc.out.shape)


@rule(Fidelity.ROUNDING)
def spell_out_hard_swish(swish: HardSwish) -> Tensor | None:
    """float hard_swish  =>  x * relu6(x + 3) / 6"""
    if swish.out.dtype is not DType.FLOAT32:
        return None
    gate = emit("ADD", swish.x, _number(3), fused_activation_function=Activation.RELU6.value)
    return emit("MUL", emit("MUL", swish.x, gate), _number(1 / 6))


@rule(Fidelity.ROUNDING)
def spell_out_gelu(gelu: Gelu) -> Tensor | None:
    """float gelu  =>  x / 2 * (1 + tanh(0.798 * (x + 0.0447 * x**3)))"""
    if gelu.out.dtype is not DType.FLOAT32:
        return None
    require(gelu.op.options["approximate"], "only its tanh form can be spelled out")
    x, factor = gelu.x, np.sqrt(2 / np.pi)
    inner = emit("MUL", emit("MUL", x, x), _number(factor * 0.044715))
    inner = emit("MUL", emit("ADD", inner, _number(factor)), x)
    gate = emit("ADD", emit("TANH", inner), _number(1))
    return emit("MUL", emit("MUL", x, gate), _number(0.5))


def _number(value: float) -> Array:
    return np.array([value], np.float32)


@rule(Fidelity.LOSSY)
def quantize_per_tensor(fc: FullyConnected) -> Tensor | None:
    """fully_connected with a scale per channel  =>  with one scale"""
    is_per_channel = fc.weights.quant and fc.weights.quant.per_channel
    if not is_per_channel or (real := constant_value(fc.weights)) is None:
        return None
    quant = Quant.of(np.abs(real).max() / fc.weights.dtype.limits[1] or 1)
    like = Tensor(fc.weights.dtype, None, quant)
    stored = to_stored(real, like)
    error = channel_norms(fc, to_real(stored, like) - real).max()
    require(error <= _bearable_error(fc, real), _TOO_COARSE)
    weights, bias = Tensor.constant(stored, quant), fc.bias
    if bias and fc.x.is_quantized:
        bias = new_bias(fc, real_bias(fc), fc.x, weights)
    return redo(fc.op, {1: weights, 2: bias})


def _bearable_error(fc: FullyConnected, real: Array) -> float:
    """In the length of a channel's weights: small beside the usual channel, and in the result."""
    bearable = float(np.median(channel_norms(fc, real)))
    if fc.x.quant and fc.out.quant:
        # Noise that fills the input's range moves a result by up to about error * range.
        out_range = fc.out.quant.scale * 2.0**fc.out.dtype.bits
        bearable = min(bearable, out_range / (fc.x.quant.scale * 2.0**fc.x.dtype.bits))
    return _MAX_ERROR * bearable


@rule(Fidelity.LOSSY)
def use_symmetric_inputs(fc: FullyConnected) -> Tensor | None:
    """fully_connected[asymmetric_quantize_inputs]  =>  without it"""
    is_asymmetric = fc.is_hybrid and fc.op.options["asymmetric_quantize_inputs"]
    return redo(fc.op, asymmetric_quantize_inputs=False) if is_asymmetric else None


@rule(Fidelity.LOSSY)
def use_float_weights(linear: Linear) -> Tensor | None:
    """dynamic-range op  =>  float32 op"""
    real = constant_value(linear.weights) if linear.is_hybrid else None
    return None if real is None else redo(linear.op, {1: real.astype(np.float32)})
