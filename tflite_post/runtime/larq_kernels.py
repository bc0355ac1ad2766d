"""Larq's ops in numpy, for the check. The tests hold them against Larq's own interpreter."""

from collections.abc import Callable, Iterator

import numpy as np

from tflite_post.ir import Array, DType, Op, Padding
from tflite_post.ops import larq
from tflite_post.ops.operands import same_padding
from tflite_post.ops.quantization import to_stored


def pack(bits: Array) -> Array:
    spare = [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % larq.WORD)]
    return np.packbits(np.pad(bits, spare), axis=-1, bitorder="little").view("<i4")


def unpack(packed: Array, channels: int) -> Array:
    bits = np.unpackbits(np.ascontiguousarray(packed).view(np.uint8), axis=-1, bitorder="little")
    return bits[..., :channels].astype(bool)


def _signs(packed: Array, channels: int) -> Array:
    return np.where(unpack(packed, channels), np.float32(-1), np.float32(1))


def _quantize(op: Op, x: Array) -> Array:
    if x.dtype == bool:
        return pack(~x)
    quant = op.input(0).encoding[1]
    return pack(x < (quant.zero_point if quant else 0))


def _dequantize(op: Op, x: Array) -> Array:
    signs = _signs(x, op.out.stored_shape[-1])
    return signs > 0 if op.out.dtype is DType.BOOL else to_stored(signs, op.out)


def _taps(x: Array, window: larq.Window, fill: int) -> Iterator[tuple[int, int, Array]]:
    """For each cell of the kernel, the input that it meets at every output."""
    height, width = window.positions(x.shape)
    if window.padding is Padding.SAME:
        margins = [same_padding(*axis) for axis in window.axes(x.shape)]
        x = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    down, across = window.strides
    for row, column in np.ndindex(*window.kernel):
        top, left = row * window.dilations[0], column * window.dilations[1]
        yield row, column, x[:, top::down, left::across][:, :height, :width]


def _dot(signs: Array, filters: Array, geometry: larq.Geometry) -> Array:
    """The convolution of one group."""
    taps = _taps(signs, geometry, fill=0 if geometry.pads_zeros else 1)
    return np.asarray(sum(met @ filters[:, row, column].T for row, column, met in taps))


def _conv(op: Op, x: Array, packed_filter: Array, *vectors: Array) -> Array:
    geometry = larq.Geometry(op)
    parts = np.split(_signs(x, geometry.channels), geometry.groups, axis=-1)
    filters = np.split(_signs(packed_filter, geometry.depth), geometry.groups)
    groups = zip(parts, filters, strict=True)
    dot = np.concatenate([_dot(part, group, geometry) for part, group in groups], axis=-1)
    if op.inputs[4]:
        (thresholds,) = vectors
        return pack((geometry.terms - dot) / 2 > thresholds)
    multiplier, bias = vectors
    return to_stored(np.clip(dot, *geometry.bounds) * multiplier + bias, op.out)


def _max_pool(op: Op, x: Array) -> Array:
    taps = _taps(x, larq.Window(op), fill=-1)
    return np.asarray(np.bitwise_and.reduce([met for _, _, met in taps]))


KERNELS: dict[str, Callable[..., Array]] = {
    larq.QUANTIZE: _quantize,
    larq.DEQUANTIZE: _dequantize,
    larq.CONV: _conv,
    larq.MAX_POOL: _max_pool,
}
