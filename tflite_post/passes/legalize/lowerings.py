"""Equivalents for an op that a target lacks. Each gives the op's result anew, or None.

A lowering raises only where the op has an equivalent that cannot be used: users see the reason.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tflite_post.ir import Activation, Array, DType, Op, Quant, Tensor, is_static
from tflite_post.ops import kinds
from tflite_post.ops.activations import Interval, fused_activation, stored_bounds, type_range
from tflite_post.ops.features import MICRO_MAX_INPUTS, holds
from tflite_post.ops.operands import ints
from tflite_post.ops.quantization import to_real, to_stored
from tflite_post.passes.simplify.weights import channel_norms, new_bias, real_bias
from tflite_post.rewrite import Fidelity, constant_value, emit, redo, require, reshape
from tflite_post.rewrite.build import can_spell, emit_many
from tflite_post.runtime import pieces, sandbox
from tflite_post.targets.target import broadcasts
from tflite_post.views import FullyConnected, Linear, ReshapeOrNoop

Lowering = Callable[[Op], Tensor | None]
LOWERINGS: dict[Lowering, Fidelity] = {}
"""Of two that are equally faithful and short, the earlier is taken."""

_MAX_ELEMENTS = 1 << 22  # of a widened constant; a larger one is broadcast by an op
_MAX_TILES = 1000
_MAX_ERROR = 0.03  # what the check allows a lossy step
_TOO_COARSE = "one scale is too coarse for its weights, so convert it with per-tensor dense layers"


def _lowering(fidelity: Fidelity) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS[function] = fidelity
        return function

    return register


def fidelity_of(lowering: Lowering, op: Op) -> Fidelity:
    if lowering is make_broadcast_explicit and op.kind == "POW":
        return Fidelity.ROUNDING  # its kernel multiplies out a single whole exponent
    return LOWERINGS[lowering]


def _number(value: float) -> Array:
    return np.array([value], np.float32)


def _clamped(x: Tensor, bounds: Interval) -> Tensor:
    whole = type_range(x)
    for kind, bound, limit in zip(("MAXIMUM", "MINIMUM"), bounds, whole, strict=True):
        if bound != limit:
            x = emit(kind, x, Tensor.constant(np.array(bound, x.dtype.numpy), x.quant))
    return x


def _evaluated(op: Op) -> Tensor | None:
    """The result of an op on constants, if LiteRT can compute it."""
    try:
        (value,) = sandbox.call(pieces.evaluate, bytes(pieces.excerpt([op])[1]))
    except sandbox.RunError:
        return None
    return None if value is None else Tensor.constant(value, op.out.quant)


@_lowering(Fidelity.EXACT)
def expand_constant(op: Op) -> Tensor | None:
    """Float16, sparse and other packed weights."""
    if len(op.outputs) != 1 or not op.out.dtype.is_plain or not all(t.data for t in op.operands):
        return None
    is_half = op.kind == "DEQUANTIZE" and op.input(0).dtype is DType.FLOAT16
    value = constant_value(op.out) if is_half else None
    return _evaluated(op) if value is None else Tensor.constant(value)


@_lowering(Fidelity.ROUNDING)
def use_dense_weights(op: Op) -> Tensor | None:
    """For a kernel that reads sparse weights as they are."""
    fc = FullyConnected.of(op)
    if not fc or not fc.weights.extras.sparsity:
        return None
    dense = _evaluated(Op("DENSIFY", [fc.weights], [fc.weights.like(fc.filter)]))
    return dense and redo(op, {1: dense})


@_lowering(Fidelity.EXACT)
def unfuse_activation(op: Op) -> Tensor | None:
    name = fused_activation(op) if op.kind in kinds.ACTIVATED else None
    if name is None or name == "NONE":
        return None
    bare = redo(op, fused_activation_function=0)
    if bare.dtype is DType.FLOAT32 and name in ("RELU", "RELU6"):
        return emit(name, bare)
    return _clamped(bare, stored_bounds(name, bare))


@_lowering(Fidelity.EXACT)
def spell_out_relu(op: Op) -> Tensor | None:
    if op.kind not in kinds.RELUS or op.input(0).encoding != op.out.encoding:
        return None
    return _clamped(op.input(0), stored_bounds(op.kind, op.out))


@_lowering(Fidelity.LOSSY)
def split_requantizing_relu(op: Op) -> Tensor | None:
    if op.kind not in kinds.RELUS or op.input(0).encoding == op.out.encoding:
        return None
    return _clamped(emit("QUANTIZE", op.input(0), like=op.out), stored_bounds(op.kind, op.out))


@_lowering(Fidelity.EXACT)
def use_reshape(op: Op) -> Tensor | None:
    if op.kind == "RESHAPE":  # a new one has no empty table of options
        return redo(op) if holds("no_new_shape", op) else None
    view = ReshapeOrNoop.of(op)
    return reshape(view.x, view.after) if view and can_spell(view.after) else None


@_lowering(Fidelity.EXACT)
def make_broadcast_explicit(op: Op) -> Tensor | None:
    shape = op.out.shape if broadcasts(op) else None
    if not is_static(shape):
        return None
    return redo(op, {at: _widened(tensor, shape) for at, tensor in enumerate(op.operands)})


def _widened(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape == shape:
        return tensor
    value = tensor.value if tensor.is_constant else constant_value(tensor)
    if value is None or not 0 < math.prod(shape) < _MAX_ELEMENTS:
        return emit("BROADCAST_TO", tensor, shape)
    return Tensor.constant(np.broadcast_to(value, shape), tensor.quant)


@_lowering(Fidelity.EXACT)
def broadcast_by_tiling(op: Op) -> Tensor | None:
    if op.kind != "BROADCAST_TO":
        return None
    x, shape = op.input(0), op.out.shape
    if not (is_static(x.shape) and is_static(shape) and all(shape)):
        return None
    padded = (1,) * (len(shape) - len(x.shape)) + x.shape
    times = [wide // narrow for wide, narrow in zip(shape, padded, strict=True)]
    return emit("TILE", reshape(x, padded), times)


@_lowering(Fidelity.EXACT)
def tile_by_concatenation(op: Op) -> Tensor | None:
    times = ints(op.input(1)) if op.kind == "TILE" else None
    if times is None or not all(0 < count <= _MAX_TILES for count in times):
        return None
    x = op.input(0)
    for axis, count in enumerate(times):
        x = _joined([x] * count, axis)
    return x


@_lowering(Fidelity.EXACT)
def nest_concatenation(op: Op) -> Tensor | None:
    parts, most = op.operands, MICRO_MAX_INPUTS
    if op.kind != "CONCATENATION" or len(parts) <= most:
        return None
    if any(part.encoding != op.out.encoding for part in parts):
        return None
    axis = op.options["axis"]
    while len(parts) > 1:
        parts = [_joined(parts[at : at + most], axis) for at in range(0, len(parts), most)]
    return parts[0]


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return emit("CONCATENATION", *parts, axis=axis) if len(parts) > 1 else parts[0]


@_lowering(Fidelity.EXACT)
def use_split_v(op: Op) -> Tensor | None:
    """XNNPACK leaves SPLIT_V to the builtin kernel. The new op stands for all the results."""
    axes = ints(op.input(0)) if op.kind == "SPLIT" else None
    if not axes or not op.out.shape or (size := op.out.shape[axes[0]]) == -1:
        return None
    count = len(op.outputs)
    return emit_many(count, "SPLIT_V", op.input(1), [size] * count, axes[0], num_splits=count)[0]


@_lowering(Fidelity.EXACT)
def swap_select(op: Op) -> Tensor | None:
    """TFLite Micro has only SELECT_V2, and runtimes before 2.2 have only SELECT."""
    other = {"SELECT": "SELECT_V2", "SELECT_V2": "SELECT"}.get(op.kind)
    shapes = {tensor.shape for tensor in op.operands}
    # A dynamic size may turn out to be 1, which only SELECT_V2 broadcasts.
    if other is None or len(shapes) > 1 or not (other == "SELECT_V2" or is_static(op.out.shape)):
        return None
    return emit(other, *op.operands)


@_lowering(Fidelity.EXACT)
def use_plain_fully_connected(op: Op) -> Tensor | None:
    """With three inputs, and a result of two axes."""
    fc = FullyConnected.of(op)
    if not fc:
        return None
    if not op.options["keep_num_dims"]:
        return redo(op, {2: fc.bias}) if len(op.inputs) < 3 else None
    if not can_spell(op.out.shape):
        return None
    return reshape(redo(op, {2: fc.bias}, keep_num_dims=False), op.out.shape)


@_lowering(Fidelity.ROUNDING)
def spell_out_hard_swish(op: Op) -> Tensor | None:
    if op.kind != "HARD_SWISH" or op.out.dtype is not DType.FLOAT32:
        return None
    gate = emit("ADD", op.input(0), _number(3), fused_activation_function=Activation.RELU6.value)
    return emit("MUL", emit("MUL", op.input(0), gate), _number(1 / 6))


@_lowering(Fidelity.ROUNDING)
def spell_out_gelu(op: Op) -> Tensor | None:
    if op.kind != "GELU" or op.out.dtype is not DType.FLOAT32:
        return None
    require(op.options["approximate"], "only its tanh form can be spelled out")
    x, factor = op.input(0), np.sqrt(2 / np.pi)
    inner = emit("MUL", emit("MUL", x, x), _number(factor * 0.044715))
    inner = emit("MUL", emit("ADD", inner, _number(factor)), x)
    gate = emit("ADD", emit("TANH", inner), _number(1))
    return emit("MUL", emit("MUL", x, gate), _number(0.5))


@_lowering(Fidelity.LOSSY)
def quantize_per_tensor(op: Op) -> Tensor | None:
    fc = FullyConnected.of(op)
    if not fc or not fc.weights.quant or not fc.weights.quant.per_channel:
        return None
    if (real := constant_value(fc.weights)) is None:
        return None
    dtype = fc.weights.dtype
    quant = Quant.of(np.abs(real).max() / dtype.limits[1] or 1)
    like = Tensor(dtype, None, quant)
    stored = to_stored(real, like)
    error = channel_norms(fc, to_real(stored, like) - real).max()
    require(error <= _bearable_error(fc, real), _TOO_COARSE)
    weights, bias = Tensor.constant(stored, quant), fc.bias
    if bias and fc.x.is_quantized:
        bias = new_bias(fc, real_bias(fc), fc.x, weights)
    return redo(op, {1: weights, 2: bias})


def _bearable_error(fc: FullyConnected, real: Array) -> float:
    """In the length of a channel's weights: small beside the usual channel, and in the result."""
    bearable = float(np.median(channel_norms(fc, real)))
    if fc.x.quant and fc.out.quant:
        # Noise that fills the input's range moves a result by up to about error * range.
        bearable = min(bearable, _span(fc.out, fc.out.quant) / _span(fc.x, fc.x.quant))
    return _MAX_ERROR * bearable


def _span(tensor: Tensor, quant: Quant) -> float:
    return quant.scale * 2.0**tensor.dtype.bits


@_lowering(Fidelity.LOSSY)
def use_symmetric_inputs(op: Op) -> Tensor | None:
    fc = FullyConnected.of(op)
    is_asymmetric = fc and fc.is_hybrid and op.options["asymmetric_quantize_inputs"]
    return redo(op, asymmetric_quantize_inputs=False) if is_asymmetric else None


@_lowering(Fidelity.LOSSY)
def use_float_weights(op: Op) -> Tensor | None:
    """For a dynamic-range kernel."""
    linear = Linear.of(op)
    if not linear or not linear.is_hybrid:
        return None
    real = constant_value(linear.weights)
    return None if real is None else redo(op, {1: real.astype(np.float32)})
