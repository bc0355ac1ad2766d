"""TFLite Micro: the ops that it has, and where its vendors' kernels fall short of them."""

from collections.abc import Iterator

from tflite_post.ir import Graph, Op, Padding
from tflite_post.ops import definition
from tflite_post.ops.activations import fused_activation, stored_bounds, type_range
from tflite_post.ops.features import holds
from tflite_post.ops.operands import ints, reach, same_padding
from tflite_post.targets.device import REFUSED, WRONG, Device, GraphLimit, Limit

DECODE = "TFLM_DECODE"
_SIGNAL_OPS = """Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction
    FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""
MICRO_CUSTOM_OPS = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    DECODE: "Decode",
    "ethos-u": "EthosU",
    **{f"Signal{name}": name for name in _SIGNAL_OPS.split()},
}
"""The custom ops that TFLite Micro has, each with its name in `MicroMutableOpResolver`."""


def runs_on_micro(op: Op) -> bool:
    """Whether TFLite Micro's reference kernels compute a builtin op as LiteRT does."""
    conditions = definition(op.kind).micro.split()
    return any(holds(condition, op) for condition in conditions)


def is_known_to_micro(kind: str) -> bool:
    """Whether TFLite Micro has a kernel for a builtin op, in any form."""
    return bool(definition(kind).micro)


def _clamps_quantized_result(op: Op) -> bool:
    """Converters often keep an activation that the result's range already applies."""
    name = fused_activation(op) or "NONE"
    return op.out.is_quantized and stored_bounds(name, op.out) != type_range(op.out)


def _has_int32_bias_for_int16(op: Op) -> bool:
    bias = op.optional_input(3)
    return holds("int16", op) and bias is not None and bias.dtype.bits < 64


def _pads_several_images(op: Op) -> bool:
    x = op.input(0)
    is_first_axis_padded = any((ints(op.input(1)) or ())[:2])
    return holds("int8", op) and len(x.sizes) == 4 and (x.sizes[0] > 1 or is_first_axis_padded)


def _keeps_axes_as_convolution(op: Op) -> bool:
    """With one scale and a depth of whole words, it goes to a convolution of one cell."""
    is_rerouted = (
        holds("int8+keep_num_dims+out_rank3+!per_channel", op) and not op.input(1).sizes[-1] % 4
    )
    return is_rerouted and op.out.sizes[1:-1] != (1, 1)


def is_uneven(before: int, after: int) -> bool:
    """Whether ESP-NN gets the last rows wrong under this much SAME padding."""
    return 0 < before != after


def same_amounts(op: Op) -> list[tuple[int, int]]:
    """What a convolution with SAME padding adds to its rows and columns."""
    sides = zip("hw", op.input(0).sizes[1:3], op.input(1).sizes[1:3], strict=True)
    return [
        same_padding(
            size, reach(cells, op.options[f"dilation_{axis}_factor"]), op.options[f"stride_{axis}"]
        )
        for axis, size, cells in sides
    ]


def _pads_unevenly(op: Op) -> bool:
    is_same = holds("int8", op) and op.options["padding"] == Padding.SAME
    return is_same and any(is_uneven(*amounts) for amounts in same_amounts(op))


def reads_decoded_weights(op: Op) -> bool:
    return any(t.producer and t.producer.label == DECODE for t in op.operands)


def _late_readers(graph: Graph) -> Iterator[None]:
    """What DECODE writes lives only until the next op."""
    fresh: set[Op | None] = set()
    for op in graph.ops if any(op.label == DECODE for op in graph.ops) else ():
        if op.label == DECODE:
            fresh.add(op)
            continue
        if any(
            t.producer and t.producer.label == DECODE and t.producer not in fresh
            for t in op.operands
        ):
            yield None
        fresh.clear()


REFERENCE_KERNELS = Device(
    "TFLite Micro",
    [],
    [GraphLimit(_late_readers, "an op would come between DECODE and its reader")],
)

CMSIS_NN = Device(
    "CMSIS-NN",
    [
        Limit(WRONG, "TRANSPOSE_CONV", _clamps_quantized_result, "with an activation"),
        Limit(WRONG, "TRANSPOSE_CONV", _has_int32_bias_for_int16, "of int16 with an int32 bias"),
        Limit(WRONG, "TRANSPOSE", "int8+rank5", "on five axes"),
        Limit(WRONG, "PAD", _pads_several_images, "that gives several images"),
        Limit(REFUSED, "CAST", "out_bool", "to bool"),
        Limit(REFUSED, "BATCH_MATMUL MAXIMUM MINIMUM", "rank5", "on five axes"),
        Limit(REFUSED, "FULLY_CONNECTED", "per_channel+int16/w_int4", "with a scale per channel"),
        Limit(REFUSED, "FULLY_CONNECTED", "keep_num_dims+rank5", "that keeps five axes"),
        Limit(REFUSED, "FULLY_CONNECTED", _keeps_axes_as_convolution, "that keeps its axes"),
    ],
)

ESP_NN = Device(
    "ESP-NN",
    [Limit(WRONG, "CONV_2D DEPTHWISE_CONV_2D", _pads_unevenly, "with uneven SAME padding")],
)

XTENSA = Device(
    "Xtensa's kernel library",
    [
        Limit(WRONG, "TRANSPOSE_CONV", _clamps_quantized_result, "with an activation"),
        Limit(REFUSED, "FULLY_CONNECTED", "quantized+per_channel", "with a scale per channel"),
    ],
)
