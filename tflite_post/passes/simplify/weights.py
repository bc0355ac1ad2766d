"""New weights and biases, stored the way that the old ones were."""

import numpy as np

from tflite_post.analysis.weights import Weight
from tflite_post.ir import Array, DType, Quant, Tensor
from tflite_post.ops.quantization import round_away, to_real, to_stored
from tflite_post.passes.simplify.precision import (
    as_float32,
    require_no_overflow,
    require_normal_weights,
)
from tflite_post.rewrite import constant_value, known, require
from tflite_post.views import Linear

_MAX_WEIGHT_ERROR = 0.01  # of the size of an output channel's weights
_NOT_DENSE = "its weights are computed, sparse or bit-packed"


def real_weights(op: Linear) -> Array:
    return known(constant_value(op.weights), _NOT_DENSE)


def real_bias(op: Linear) -> Array:
    """The bias as the kernel takes it: an integer bias is at the scale of input times weights."""
    if op.bias is None:
        return np.zeros(op.channels)
    if op.bias.dtype.is_integer:
        stored = known(op.bias.value, "its bias is computed")
        return np.asarray(stored.ravel() * _bias_scales(op.x, op.weights), np.float64)
    return known(constant_value(op.bias), "its bias is computed").astype(np.float64).ravel()


def new_bias(op: Linear, real: Array, x: Tensor, weights: Tensor) -> Tensor:
    if not x.is_quantized:
        return Tensor.constant(as_float32(real))
    scales = _bias_scales(x, weights)
    usual = DType.INT64 if x.dtype is DType.INT16 else DType.INT32
    dtype = op.bias.dtype if op.bias else usual
    require(op.bias or not op.op.options.get("quantized_bias_type"), "the type of its bias is open")
    stored = round_away(real / scales)
    require(np.abs(stored).max() < dtype.limits[1] / 2, "the bias would overflow")
    return Tensor.constant(stored.astype(dtype.numpy), Quant.of(scales))


def _bias_scales(x: Tensor, weights: Tensor) -> Array:
    reason = "its input or weights have no scale"
    return known(x.quant, reason).scale * known(weights.quant, reason).scales.astype(np.float64)


def scaled_weights(op: Linear, factors: Array) -> Tensor:
    """The op's weights times `factors`, which broadcast against them."""
    if (factors == 1).all():
        return op.weights
    weights = real_weights(op)
    real = weights * factors
    require_no_overflow(real, weights, factors)
    require_normal_weights(weights, factors, op.summed_axes)
    weight = known(Weight.of(op.weights), _NOT_DENSE)
    if (old := weight.stored).dtype is DType.FLOAT32:
        return Tensor.constant(as_float32(real))
    new = _rounded(op, real, Tensor(old.dtype, old.shape, _requantized(old, real, factors)))
    return weight.with_stored(new)


def _rounded(op: Linear, real: Array, like: Tensor) -> Tensor:
    stored = to_stored(real, like)
    if like.quant and like.is_quantized and not like.quant.zero_points.any():
        stored = np.maximum(stored, max(like.dtype.limits[0], -like.dtype.limits[1]))  # symmetric
    error = channel_norms(op, to_real(stored, like) - real)
    is_close = (error <= _MAX_WEIGHT_ERROR * channel_norms(op, real)).all()
    require(is_close, "some weights would lose too much precision")
    return Tensor.constant(stored.astype(like.dtype.numpy), like.quant)


def channel_norms(op: Linear, weights: Array) -> Array:
    """The length of each output channel's weights."""
    return np.asarray(np.sqrt(np.square(weights).sum(op.summed_axes)))


def _requantized(old: Tensor, real: Array, factors: Array) -> Quant | None:
    """A scale grows with the largest factor that it covers, so one factor rounds nothing."""
    quant = old.quant
    if quant is None or not old.is_quantized:
        return None
    if quant.zero_points.any() and not (factors.min() == factors.max() > 0):
        require(not quant.per_channel, "its weights have a zero point for each channel")
        low, high = min(real.min(), 0), max(real.max(), 0)
        scale = (high - low) / (2**old.dtype.bits - 1) or quant.scale
        return Quant.of(scale, round(old.dtype.limits[0] - low / scale))
    others = tuple(a for a in range(real.ndim) if a != quant.axis or not quant.per_channel)
    largest = np.abs(np.broadcast_to(factors, real.shape)).max(others).ravel()
    return Quant.of(quant.scales * np.where(largest > 0, largest, 1), quant.zero_points, quant.axis)
