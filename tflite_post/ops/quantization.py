"""Between stored integers and the real numbers that they stand for."""

import numpy as np

from tflite_post.ir import Array, DType, Quant, Tensor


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


def is_per_tensor(tensor: Tensor) -> bool:
    """Whether it is int8, uint8 or int16, with one sound scale."""
    quant = tensor.quant
    is_usual = tensor.dtype in (DType.INT8, DType.UINT8, DType.INT16)
    return is_usual and quant is not None and not quant.per_channel and 0 < quant.scale < np.inf


def real_range(tensor: Tensor) -> tuple[float, float]:
    """What the ends of its type stand for."""
    low, high = to_real(np.array(tensor.dtype.limits), tensor).tolist()
    return low, high


def is_same_grid(a: Tensor, b: Tensor) -> bool:
    """Whether both hold the same real numbers, as int8 and uint8 can."""
    if not (is_per_tensor(a) and is_per_tensor(b)):
        return False
    return a.dtype.bits == b.dtype.bits and real_range(a) == real_range(b)
