"""Convolutions, matrix products and pools."""

from collections.abc import Sequence

from tflite_post.ir import Op, Shape, is_static
from tflite_post.ops.opdef import OPS, Shapes, Trait, define, family
from tflite_post.ops.operands import reach, sizes, window_count
from tflite_post.ops.shapes import agree, broadcast, product, quotient, unknown_sizes


def _windows(op: Op, spatial: Sequence[int], kernel: Sequence[int]) -> list[int]:
    """The output sizes along the spatial axes."""
    options, is_pool = op.options, Trait.POOL in OPS[op.kind].traits
    return [
        window_count(
            size,
            reach(cells, 1 if is_pool else options[f"dilation_{axis}_factor"]),
            options[f"stride_{axis}"],
            options["padding"],
        )
        for axis, size, cells in zip(OPS[op.kind].spatial, spatial, kernel, strict=True)
    ]


def _channels(op: Op, count: int) -> int:
    """The output channels, which the bias and the scales must match."""
    bias, quant = op.optional_input(OPS[op.kind].bias), op.input(1).quant
    scales = len(quant.scales) if quant and quant.per_channel else -1
    return agree(count, product(bias.shape or (-1,)) if bias else -1, scales)


def _conv(op: Op, shapes: Shapes) -> Shape:
    (batch, height, width, depth), (count, rows, columns, last) = shapes[:2]
    if op.kind == "DEPTHWISE_CONV_2D":
        count = last
    if -1 not in (depth, last):
        quotient(*((depth, last) if op.kind == "CONV_2D" else (last, depth)))
    return (batch, *_windows(op, (height, width), (rows, columns)), _channels(op, count))


def _conv_3d(op: Op, shapes: Shapes) -> Shape:
    (batch, *spatial, depth), (*kernel, taken, count) = shapes[:2]
    agree(depth, taken), agree(len(kernel), 3)
    return (batch, *_windows(op, spatial, kernel), _channels(op, count))


def _transpose_conv(op: Op, shapes: Shapes) -> Shape:
    _, weights, x = shapes[:3]
    rank = agree(len(x), len(weights), 4 if op.kind == "TRANSPOSE_CONV" else 5)
    batch, *spatial, depth = asked = sizes(op.input(0)) or unknown_sizes(x)
    agree(len(asked), rank), agree(x[-1], weights[-1])
    if op.kind == "TRANSPOSE_CONV" and is_static(x[1:3]):
        for axis, size, given, cells in zip("hw", spatial, x[1:3], weights[1:3], strict=True):
            stride = op.options[f"stride_{axis}"]
            agree(given, window_count(size, cells, stride, op.options["padding"]))
    count = weights[0 if rank == 4 else 3]
    if -1 not in (batch, x[0]) and batch != x[0]:
        raise ValueError(f"its output is made for a batch of {batch}")
    return (agree(batch, x[0]), *spatial, _channels(op, agree(count, depth)))


def _pool(op: Op, shapes: Shapes) -> Shape:
    ((batch, height, width, depth),) = shapes
    kernel = op.options["filter_height"], op.options["filter_width"]
    return (batch, *_windows(op, (height, width), kernel), depth)


def _fully_connected(op: Op, shapes: Shapes) -> Shape:
    x, (count, depth) = shapes[:2]
    if op.options["keep_num_dims"]:
        agree(x[-1], depth)
        return (*x[:-1], _channels(op, count))
    return (-1 if depth == -1 else quotient(product(x), depth), _channels(op, count))


def _batch_matmul(op: Op, shapes: Shapes) -> Shape:
    left, right = shapes
    rows, depth = left[-2:][:: -1 if op.options["adj_x"] else 1]
    taken, columns = right[-2:][:: -1 if op.options["adj_y"] else 1]
    agree(depth, taken)
    return (*broadcast(left[:-2], right[:-2]), rows, columns)


# fmt: off
# The regressions of convolutions are faults of XNNPACK, which those releases use by default.
conv = family(Trait.LINEAR | Trait.CONVOLUTION | Trait.ACTIVATED, spatial="hw", first_optional=2)
# `clamps` is late because old releases ignored the fused activation.
conv("CONV_2D", "8:int16+w_int8+quantized_bias_type@2.15 6:grouped@2.9 4:?@2.3 3:int8+w_int8@1.14 "
     "7:int8+w_int4@2.12 5:hybrid+per_channel@2.4 2:hybrid@1.14 1@1.5", options="Conv2DOptions",
     shape=_conv, channel_axes=(0, 3),
     micro="float32+w_float32+bias int8+w_int8/w_int4+bias int16+w_int8+bias",
     late="int16@2.3 int16+w_int4@2.15 int16+narrow_bias@2.9 int8+clamps@2.2",
     broken="float32+!hybrid+pads_and_skips@2.8-2.15 int8/uint8+pads_and_skips@2.12-2.13")
conv("DEPTHWISE_CONV_2D", "5:?@2.3 6:hybrid+per_channel@2.4 4:hybrid@2.3 3:int8+w_int8@1.14 "
     "7:int8+w_int4@2.13 2:dilated@1.12 1@1.5", options="DepthwiseConv2DOptions", shape=_conv,
     channel_axes=(3, 3), micro="float32+w_float32+bias int8+w_int8/w_int4+bias int16+w_int8+bias",
     late="int16@2.3 int16+w_int4@2.15 int8+clamps@2.3",
     broken="float32+!hybrid+pads_and_skips@2.8-2.15 int8/uint8+pads_and_skips@2.12-2.13")
conv("CONV_3D", "1@2.5", options="Conv3DOptions", shape=_conv_3d, spatial="dhw",
     channel_axes=(4, 3))

transposed = family(Trait.LINEAR | Trait.CONVOLUTION | Trait.TRANSPOSED | Trait.ACTIVATED,
                    shape=_transpose_conv, data=2, bias=3, first_optional=3)
transposed("TRANSPOSE_CONV",
           "5:?@2.15 4:fused_activation_function@2.13 3:bias@2.3 2:w_int8@2.2 1@1.9",
           options="TransposeConvOptions", spatial="hw", channel_axes=(0, 3),
           micro="float32+w_float32 int8+w_int8 int16+w_int8",
           late="int16@2.3 int16+w_int4@2.15 int16+narrow_bias@2.9 hybrid@2.15 "
           "int8/int16+!per_channel@2.5")
transposed("CONV_3D_TRANSPOSE", "1@2.6", options="Conv3DOptions", spatial="dhw",
           channel_axes=(3, 4))

define("FULLY_CONNECTED", "16:?@2.23 15:quant_spec@2.23 14:w_int2@2.21 13:int16+w_int4@2.18 "
       "12:hybrid+per_channel@2.17 11:int16+w_int8+quantized_bias_type@2.15 8:sparse@2.3 "
       "7:int16@2.3 6:two_inputs@2.1 5:keep_num_dims@2.0 4:int8+w_int8@1.14 10:int8+w_int4@2.13 "
       "9:hybrid+asymmetric_quantize_inputs@2.4 3:hybrid@1.14 2:weights_format@1.10 1@1.5",
       Trait.LINEAR | Trait.ACTIVATED, options="FullyConnectedOptions", shape=_fully_connected,
       first_optional=2, channel_axes=(0, 1),
       micro="float32+w_float32+!sparse int8+w_int8/w_int4+!sparse int16+w_int8",
       late="int16+narrow_bias@2.9 per_channel@2.10 blockwise@2.19 hybrid+relu_n1_to_1@2.2 "
       "int16+keep_num_dims@2.8 int16+keep_num_dims+per_channel@2.15")
define("BATCH_MATMUL", "5:blockwise/w_int4/w_uint4/w_int2@2.23 3:int16@2.4 2:int8@2.3 "
       "4:hybrid+asymmetric_quantize_inputs@2.5 1@2.3", options="BatchMatMulOptions",
       shape=_batch_matmul,
       micro="float32+w_float32+!rank6 int8+w_int8+!rank6 int16+w_int16+!rank6",
       late="rank5@2.10 hybrid@2.10 int16+w_int8@2.15", broken="adj_x+batch_broadcast@2.13-2.15")

pool = family(Trait.POOL | Trait.ACTIVATED | Trait.RAW, options="Pool2DOptions", shape=_pool,
              spatial="hw")
pool("AVERAGE_POOL_2D MAX_POOL_2D", "3:int16@2.3 2:int8@1.14 1@1.5", micro="float32 int8 int16")
pool("L2_POOL_2D", "1@1.5", micro="float32")
