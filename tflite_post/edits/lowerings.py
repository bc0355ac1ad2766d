"""Equivalents for an op that a target lacks. Each gives the op's result anew, or None."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflite_post.analysis import kinds
from tflite_post.analysis.features import MICRO_MOST_INPUTS
from tflite_post.analysis.operands import ints
from tflite_post.analysis.quantization import to_stored
from tflite_post.analysis.ranges import Interval, fused_activation, stored_bounds, type_range
from tflite_post.ir import Activation, Array, DType, Op, Quant, Tensor, is_static
from tflite_post.rewrite import Fidelity, constant_value, emit, redo, require, reshape
from tflite_post.rules.weights import new_bias, real_bias, real_weights
from tflite_post.runtime import pieces, sandbox
from tflite_post.views import FullyConnected, Linear, Reshape

Lowering = Callable[[Op], Tensor | None]
LOWERINGS: dict[Lowering, Fidelity] = {}
"""In the order in which they are tried."""


def _lowering(fidelity: Fidelity) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS[function] = fidelity
        return function

    return register


def _number(value: float) -> Array:
    return np.array([value], np.float32)


def _clamped(x: Tensor, bounds: Interval) -> Tensor:
    whole = type_range(x)
    for kind, bound, limit in zip(("MAXIMUM", "MINIMUM"), bounds, whole, strict=True):
        if bound != limit:
            x = emit(kind, x, Tensor.constant(np.array(bound, x.dtype.numpy), x.quant))
    return x


@_lowering(Fidelity.EXACT)
def expand_constant(op: Op) -> Tensor | None:
    """Float16, sparse and other packed weights."""
    if len(op.outputs) > 1 or not op.out.dtype.is_plain or not all(t.data for t in op.operands):
        return None
    if op.kind == "DEQUANTIZE" and op.input(0).dtype is DType.FLOAT16:
        value = constant_value(op.out)
    else:
        try:
            (value,) = sandbox.call(pieces.evaluate, bytes(pieces.excerpt([op])[1]))
        except sandbox.RunError:
            return None
    return None if value is None else Tensor.constant(value, op.out.quant)


@_lowering(Fidelity.EXACT)
def unfuse_activation(op: Op) -> Tensor | None:
    name = fused_activation(op) if op.kind in kinds.ACTIVATED else None
    if name is None or name == "NONE":
        return None
    bare = redo(op, fused_activation_function=0)
    bounds = stored_bounds(name, bare)
    is_plain_relu = bare.dtype is DType.FLOAT32 and name in ("RELU", "RELU6")
    return emit(name, bare) if is_plain_relu else _clamped(bare, bounds)


@_lowering(Fidelity.EXACT)
def spell_out_relu(op: Op) -> Tensor | None:
    if op.kind not in kinds.RELUS or op.input(0).encoding != op.out.encoding:
        return None
    value = _clamped(op.input(0), stored_bounds(op.kind, op.out))
    return value if value is not op.input(0) else emit("RESHAPE", value, value.shape)


@_lowering(Fidelity.LOSSY)
def split_requantizing_relu(op: Op) -> Tensor | None:
    if op.kind not in kinds.RELUS or op.input(0).encoding == op.out.encoding:
        return None
    return _clamped(emit("QUANTIZE", op.input(0), like=op.out), stored_bounds(op.kind, op.out))


@_lowering(Fidelity.EXACT)
def use_reshape(op: Op) -> Tensor | None:
    view = Reshape.of(op) if op.kind != "RESHAPE" else None
    return reshape(view.x, view.after) if view else None


@_lowering(Fidelity.EXACT)
def make_broadcast_explicit(op: Op) -> Tensor | None:
    if not broadcasts(op):
        return None
    shape = op.out.shape
    require(is_static(shape), "it broadcasts to a dynamic size; --batch or --input-shape pins it")
    return redo(op, {at: _widened(tensor, shape or ()) for at, tensor in enumerate(op.operands)})


def broadcasts(op: Op) -> bool:
    """The slopes of PRELU do not count: they are its weights."""
    is_elementwise = op.kind in kinds.BINARY - {"PRELU"} or op.kind == "SELECT_V2"
    return is_elementwise and len({tensor.shape for tensor in op.operands}) > 1


def _widened(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape == shape:
        return tensor
    value = tensor.value if tensor.is_constant else constant_value(tensor)
    if value is not None:
        require(np.prod(shape, dtype=float) < 1 << 28, "its constant would be too large")
        return Tensor.constant(np.broadcast_to(value, shape), tensor.quant)
    return emit("BROADCAST_TO", tensor, shape)


@_lowering(Fidelity.EXACT)
def broadcast_by_tiling(op: Op) -> Tensor | None:
    x, shape = op.input(0), op.out.shape
    if op.kind != "BROADCAST_TO" or not (is_static(x.shape) and is_static(shape) and all(shape)):
        return None
    padded = (1,) * (len(shape) - len(x.shape)) + x.shape
    return emit(
        "TILE", reshape(x, padded), [n // size for n, size in zip(shape, padded, strict=True)]
    )


@_lowering(Fidelity.EXACT)
def tile_by_concatenation(op: Op) -> Tensor | None:
    times = ints(op.input(1)) if op.kind == "TILE" else None
    if not times or not 1 < max(times) <= 1000 or not all(times):
        return None
    x = op.input(0)
    for axis, count in enumerate(times):
        x = emit("CONCATENATION", *[x] * count, axis=axis) if count > 1 else x
    return x


@_lowering(Fidelity.EXACT)
def nest_concatenation(op: Op) -> Tensor | None:
    parts, most = op.operands, MICRO_MOST_INPUTS
    if (
        op.kind != "CONCATENATION"
        or len(parts) <= most
        or any(p.encoding != op.out.encoding for p in parts)
    ):
        return None
    axis = op.options["axis"]
    while len(parts) > most:
        groups = (parts[at : at + most] for at in range(0, len(parts), most))
        parts = [
            emit("CONCATENATION", *group, axis=axis) if len(group) > 1 else group[0]
            for group in groups
        ]
    return emit("CONCATENATION", *parts, axis=axis)


@_lowering(Fidelity.EXACT)
def swap_select(op: Op) -> Tensor | None:
    """TFLite Micro has only SELECT_V2, and runtimes before 2.2 have only SELECT."""
    other = {"SELECT": "SELECT_V2", "SELECT_V2": "SELECT"}.get(op.kind)
    return emit(other, *op.operands) if other and len({t.shape for t in op.operands}) == 1 else None


@_lowering(Fidelity.EXACT)
def use_plain_fully_connected(op: Op) -> Tensor | None:
    """With three inputs, and a result of two axes."""
    fc = FullyConnected.of(op)
    if not fc or (len(op.inputs) == 3 and not op.options["keep_num_dims"]):
        return None
    flat = redo(op, {2: fc.bias}, keep_num_dims=False)
    return reshape(flat, op.out.shape) if op.options["keep_num_dims"] else flat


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
    real = real_weights(fc)
    template = Tensor(
        fc.weights.dtype, None, Quant.of(np.abs(real).max() / fc.weights.dtype.limits[1] or 1)
    )
    weights = Tensor.constant(to_stored(real, template), template.quant)
    bias = new_bias(fc, real_bias(fc), fc.x, weights) if fc.bias and fc.x.is_quantized else fc.bias
    return redo(op, {1: weights, 2: bias})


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
    return redo(op, {1: real_weights(linear).astype(np.float32)})
