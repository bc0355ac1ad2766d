"""Larq's ops in numpy, for the check. The tests hold them against Larq's own interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tflite_post.analysis import larq
from tflite_post.analysis.operands import reach, same_padding, window_count
from tflite_post.analysis.quantization import to_stored
from tflite_post.analysis.ranges import REAL_BOUNDS
from tflite_post.format.custom_options import read_integers
from tflite_post.ir import Activation, Array, DType, Op, Padding


def pack(bits: Array) -> Array:
    spare = [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % larq.WORD)]
    return np.packbits(np.pad(bits, spare), axis=-1, bitorder="little").view("<i4")


def unpack(packed: Array, channels: int) -> Array:
    bits = np.unpackbits(np.ascontiguousarray(packed).view(np.uint8), axis=-1, bitorder="little")
    return bits[..., :channels].astype(bool)


def _signs(packed: Array, channels: int) -> Array:
    return np.where(unpack(packed, channels), np.float32(-1), np.float32(1))


def _quantize(op: Op, x: Array) -> Array:
    quant = op.input(0).quant
    return pack(
        ~x if x.dtype == bool else x < (quant.zero_point if quant and x.dtype.kind == "i" else 0)
    )


def _dequantize(op: Op, x: Array) -> Array:
    signs = _signs(x, op.out.stored_shape[-1])
    return signs > 0 if op.out.dtype is DType.BOOL else to_stored(signs, op.out)


def _taps(
    x: Array,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: int,
    fill: int,
) -> Iterator[tuple[int, int, Array]]:
    """For each cell of the kernel, the input that it meets at every output."""
    axes = list(zip(x.shape[1:3], map(reach, kernel, dilations), strides, strict=True))
    height, width = (window_count(*axis, padding) for axis in axes)
    if padding == Padding.SAME:
        x = np.pad(
            x, [(0, 0), *(same_padding(*axis) for axis in axes), (0, 0)], constant_values=fill
        )
    for row, column in np.ndindex(*kernel):
        shifted = x[:, row * dilations[0] :: strides[0], column * dilations[1] :: strides[1]]
        yield row, column, shifted[:, :height, :width]


def _conv(op: Op, x: Array, packed_filter: Array, *vectors: Array) -> Array:
    shape = larq.Geometry(op)
    signs = _signs(x, shape.options["channels_in"])
    filters = np.split(_signs(packed_filter, shape.depth), shape.groups)
    taps = _taps(
        signs,
        shape.kernel,
        shape.strides,
        shape.dilations,
        shape.options["padding"],
        not shape.pads_zeros,
    )
    dot = np.float32(0) + sum(
        np.concatenate(
            [
                part @ group[:, row, column].T
                for part, group in zip(np.split(met, shape.groups, -1), filters, strict=True)
            ],
            -1,
        )
        for row, column, met in taps
    )
    if op.inputs[4]:
        return pack((shape.terms - dot) / 2 > vectors[0])
    clamped = np.clip(dot, *REAL_BOUNDS[Activation(shape.activation).name])
    return to_stored(clamped * vectors[0] + vectors[1], op.out)


def _max_pool(op: Op, x: Array) -> Array:
    options = read_integers(op.extras.custom_options)
    kernel, strides = (
        (options[f"{name}_height"], options[f"{name}_width"]) for name in ("filter", "stride")
    )
    taps = _taps(x, kernel, strides, (1, 1), options["padding"], fill=-1)
    return np.asarray(np.bitwise_and.reduce([met for _, _, met in taps]))


KERNELS: dict[str, Callable[..., Array]] = {
    larq.QUANTIZE: _quantize,
    larq.DEQUANTIZE: _dequantize,
    larq.CONV: _conv,
    larq.MAX_POOL: _max_pool,
}
