"""Between stored integers and the real numbers that they stand for."""

from __future__ import annotations

import numpy as np

from tflite_post.ir import Array, Quant, Tensor


def _along(quant: Quant, rank: int) -> tuple[Array, Array]:
    """Scales and zero points, shaped to broadcast against a tensor."""
    if not quant.per_channel:
        return quant.scales[0], quant.zero_points[0]
    # Some converters give a bias the axis of its filter.
    shape = (-1,) + (1,) * max(rank - 1 - quant.axis, 0)
    return quant.scales.reshape(shape), quant.zero_points.reshape(shape)


def round_away(real: Array) -> Array:
    """To the nearest integer, with ties away from zero, as the reference kernels round."""
    real = np.asarray(real, np.float64)
    return np.asarray(np.trunc(real + np.copysign(0.5, real)))


def to_real(stored: Array, tensor: Tensor) -> Array:
    """What the numbers in `tensor` mean, in float64 where it is quantized."""
    if tensor.quant is None or not tensor.is_quantized:
        return stored
    scales, zero_points = _along(tensor.quant, stored.ndim)
    return np.asarray((stored.astype(np.float64) - zero_points) * scales)


def to_stored(real: Array, tensor: Tensor) -> Array:
    """The numbers that `tensor` would hold for these, rounded and saturated."""
    if tensor.quant is not None and tensor.is_quantized:
        scales, zero_points = _along(tensor.quant, real.ndim)
        real = np.clip(round_away(real / scales) + zero_points, *tensor.dtype.limits)
    return np.asarray(real).astype(tensor.dtype.numpy)
