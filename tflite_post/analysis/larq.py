"""The custom ops of Larq Compute Engine. A bit of 1 stands for -1, and 32 channels fill a word."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_post.analysis.operands import reach, window_count
from tflite_post.format.custom_options import read_integers
from tflite_post.ir import CUSTOM, Op, Padding, Shape

QUANTIZE, DEQUANTIZE, CONV, MAX_POOL = (
    f"{CUSTOM}Lce{name}" for name in ("Quantize", "Dequantize", "Bconv2d", "BMaxPool2d")
)
WORD = 32


def words(channels: int) -> int:
    return -1 if channels == -1 else -(-channels // WORD)


class Geometry:
    """Of a binary convolution."""

    def __init__(self, op: Op) -> None:
        self.options = options = read_integers(op.extras.custom_options)
        self.count, *self.kernel, depth = op.input(1).shape or ()
        self.groups = words(options["channels_in"]) // depth
        self.depth = options["channels_in"] // self.groups  # channels that one output sees
        self.terms = self.kernel[0] * self.kernel[1] * self.depth
        self.strides = options["stride_height"], options["stride_width"]
        self.dilations = options["dilation_height_factor"], options["dilation_width_factor"]
        self.pads_zeros = options["padding"] == Padding.SAME and options["pad_values"] != 1
        # The kernel takes any other activation as none.
        self.activation = options["fused_activation_function"] * (
            0 <= options["fused_activation_function"] <= 3
        )


def output_shape(op: Op, shapes: Sequence[Shape]) -> Shape:
    *leading, last = shapes[0]
    if op.kind == QUANTIZE:
        return (*leading, words(last))
    if op.kind == DEQUANTIZE:  # only the file tells how many channels there are
        return (*leading, op.out.stored_shape[-1])
    options, (batch, *spatial) = read_integers(op.extras.custom_options), leading
    strides = options["stride_height"], options["stride_width"]
    spans = [options["filter_height"], options["filter_width"]] if op.kind == MAX_POOL else []
    if op.kind == CONV:
        geometry = Geometry(op)
        spans = list(map(reach, geometry.kernel, geometry.dilations))
        vectors = [tensor.shape for tensor in op.inputs[2:] if tensor]
        if len(op.inputs) != 5 or vectors != [(geometry.count,)] * (1 if op.inputs[4] else 2):
            raise ValueError("its multiplier, bias or thresholds do not match its filter")
        last = words(geometry.count) if op.inputs[4] else geometry.count
    windows = zip(spatial, spans, strides, strict=True)
    return (batch, *(window_count(*window, options["padding"]) for window in windows), last)


SHAPE_RULES = dict.fromkeys((QUANTIZE, DEQUANTIZE, CONV, MAX_POOL), output_shape)
