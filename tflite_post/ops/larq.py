"""The custom ops of Larq Compute Engine. A bit of 1 stands for -1, and 32 channels fill a word."""

from collections.abc import Mapping

from tflite_post.format.custom_options import read_integers
from tflite_post.ir import CUSTOM, Activation, DType, Op, Padding, Shape
from tflite_post.ops.activations import REAL_BOUNDS
from tflite_post.ops.opdef import Shapes, define
from tflite_post.ops.operands import reach, window_count

QUANTIZE = f"{CUSTOM}LceQuantize"
DEQUANTIZE = f"{CUSTOM}LceDequantize"
CONV = f"{CUSTOM}LceBconv2d"
MAX_POOL = f"{CUSTOM}LceBMaxPool2d"
WORD = 32
ACTIVATIONS = (Activation.NONE, Activation.RELU, Activation.RELU_N1_TO_1, Activation.RELU6)


def words(channels: int) -> int:
    return -1 if channels == -1 else -(-channels // WORD)


def _pair(options: Mapping[str, int], key: str) -> tuple[int, int]:
    return options[key.format("height")], options[key.format("width")]


class Window:
    """How a convolution or a pool moves over its input."""

    def __init__(self, op: Op) -> None:
        self.options = options = read_integers(op.extras.custom_options)
        self.padding = Padding(options["padding"])
        self.strides = _pair(options, "stride_{}")
        if op.kind == MAX_POOL:
            self.kernel, self.dilations = _pair(options, "filter_{}"), (1, 1)
        else:
            _, height, width, _ = op.input(1).shape or ()
            self.kernel, self.dilations = (height, width), _pair(options, "dilation_{}_factor")
        if min(*self.kernel, *self.dilations) < 1:
            raise ValueError("its window is empty")

    def axes(self, shape: Shape) -> list[tuple[int, int, int]]:
        """The input's size, the window's span and the stride, for rows and for columns."""
        spans = map(reach, self.kernel, self.dilations)
        return list(zip(shape[1:-1], spans, self.strides, strict=True))

    def positions(self, shape: Shape) -> list[int]:
        return [window_count(*axis, self.padding) for axis in self.axes(shape)]


class Geometry(Window):
    """The window and the channels of a binary convolution."""

    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self.count, _, _, filter_words = op.input(1).shape or ()
        self.channels = self.options["channels_in"]
        self.groups = words(self.channels) // filter_words
        self.depth = self.channels // self.groups  # the channels that one output sees
        splits_evenly = self.depth % WORD == 0 and self.count % self.groups == 0
        if words(self.depth) != filter_words or not (self.groups == 1 or splits_evenly):
            raise ValueError("its filter does not fit its channels")
        self.terms = self.kernel[0] * self.kernel[1] * self.depth
        self.pads_zeros = self.padding is Padding.SAME and self.options["pad_values"] != 1
        code = self.options["fused_activation_function"]
        # The kernel takes any other activation as none.
        self.bounds = REAL_BOUNDS[Activation(code).name if code in ACTIVATIONS else "NONE"]


def _quantize_shape(op: Op, shapes: Shapes) -> Shape:
    ((*leading, channels),) = shapes
    return (*leading, words(channels))


def _dequantize_shape(op: Op, shapes: Shapes) -> Shape:
    (x,) = shapes
    channels = op.out.stored_shape[-1]  # only the file tells how many there are
    _check_packed(op, x, channels)
    return (*x[:-1], channels)


def _max_pool_shape(op: Op, shapes: Shapes) -> Shape:
    (x,) = shapes
    return (x[0], *Window(op).positions(x), x[-1])


def _conv_shape(op: Op, shapes: Shapes) -> Shape:
    x, geometry = shapes[0], Geometry(op)
    _check_packed(op, x, geometry.channels)
    count, packs = geometry.count, op.out.dtype is DType.INT32
    floats, integers = (DType.FLOAT32, (count,)), (DType.INT32, (count,))
    vectors = [tensor and (tensor.dtype, tensor.shape) for tensor in op.inputs[2:]]
    if vectors != ([None, None, integers] if packs else [floats, floats, None]):
        raise ValueError("its multiplier, bias or thresholds do not match its filter")
    return (x[0], *geometry.positions(x), words(count) if packs else count)


def _check_packed(op: Op, shape: Shape, channels: int) -> None:
    are_words = all(tensor.dtype is DType.INT32 for tensor in op.operands[:2])
    if not are_words or shape[-1] not in (-1, words(channels)):
        raise ValueError(f"it does not read {channels} packed channels")


define(QUANTIZE, shape=_quantize_shape, first_optional=1)
define(DEQUANTIZE, shape=_dequantize_shape, first_optional=1)
define(CONV, shape=_conv_shape, first_optional=1)
define(MAX_POOL, shape=_max_pool_shape, first_optional=1)
