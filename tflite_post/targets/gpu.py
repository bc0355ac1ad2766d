"""The GPU back ends: LiteRT's accelerator, the classic delegate, and that one's OpenGL shaders.

All keep a tensor as batch, height, width and channels. They take a first axis for the batch, and
fill a shorter shape up in the middle, where numpy's broadcasting fills it up in front.
"""

import math
from collections.abc import Hashable, Iterator

from tflite_post.analysis.weights import is_weight
from tflite_post.format.leaves import OP_CODES
from tflite_post.ir import DType, Graph, Op, Shape, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.operands import ints
from tflite_post.targets.device import FALLBACK, REFUSED, WRONG, Device, GraphLimit, Limit

_EVERY_KIND = frozenset(OP_CODES)
_CLASSIC_KINDS = (kinds.ARITHMETIC | kinds.COMPARISONS | kinds.RESIZES) | kinds.kinds(
    """ABS ADD_N AVERAGE_POOL_2D BATCH_MATMUL CAST CONCATENATION CONV_2D COS CUMSUM DENSIFY
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE ELU EXP FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED
    GATHER GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_AND LOGISTIC LSTM MAXIMUM MAX_POOL_2D MEAN
    MINIMUM MIRROR_PAD NEG ONE_HOT PACK PAD PADV2 POW PRELU QUANTIZE REDUCE_MAX REDUCE_MIN
    REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE RSQRT SELECT_V2 SIGN SIN SLICE SOFTMAX
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TILE
    TRANSPOSE TRANSPOSE_CONV UNPACK"""
)
_ACCELERATOR_KINDS = _CLASSIC_KINDS | kinds.kinds(
    """ARG_MAX BITCAST BITWISE_XOR CEIL DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP LOGICAL_NOT LOGICAL_OR
    REDUCE_ALL REDUCE_ANY RELU_0_TO_1 REVERSE_V2 RIGHT_SHIFT ROUND SELECT ATAN2"""
)
_NO_SHADER = kinds.COMPARISONS | kinds.kinds(
    """CAST CUMSUM GATHER LOGICAL_AND ONE_HOT REDUCE_MAX REDUCE_MIN REDUCE_PROD SELECT_V2 SIGN SPLIT
    SPLIT_V SUM TRANSPOSE UNPACK"""
)
_TWO_SIDED = kinds.BINARY - {"PRELU"}
_BUT_ADD_AND_MUL = _TWO_SIDED - {"ADD", "MUL"}  # which have code of their own
_CHANGES_RANK = "new_axis_mask/ellipsis_mask/shrink_axis_mask"
_TAKE_PADDING = kinds.POOLS | {"ADD", "CONV_2D", "DEPTHWISE_CONV_2D"}
_NO_GPU_TYPES = (DType.INT64, DType.FLOAT64, DType.INT16, DType.COMPLEX64, DType.STRING)
_SPLITS = kinds.kinds("SPLIT SPLIT_V UNPACK")


def _computed(op: Op) -> list[Tensor]:
    return [tensor for tensor in op.operands if not is_weight(tensor)]


def _as_image(shape: Shape) -> Shape:
    """Batch, height, width and channels."""
    if len(shape) < 2:
        return (math.prod(shape), 1, 1, 1)
    return (shape[0], *[1] * (4 - len(shape)), *shape[1:])


def _is_vector(shape: Shape) -> bool:
    """Whether it has one number, or one for each channel."""
    return math.prod(shape[:-1]) == 1


def _has_over_four_axes(op: Op) -> bool:
    return max([len(t.shape or t.sizes) for t in op.inputs + op.outputs if t], default=0) > 4


def _has_wide_or_int16_data(op: Op) -> bool:
    return any(not is_weight(t) for t in op.inputs + op.outputs if t and t.dtype in _NO_GPU_TYPES)


def _has_plain_integers(op: Op) -> bool:
    return any(t.dtype.is_integer and not t.is_quantized for t in (*_computed(op), *op.outputs))


def _has_only_constants(op: Op) -> bool:
    return all(map(is_weight, filter(None, op.inputs))) and not is_weight(op.out)


def _reads_one_tensor_twice(op: Op) -> bool:
    return len(set(op.inputs)) < len(op.inputs)


def _merges_rows_for_int8_weights(op: Op) -> bool:
    return op.input(1).is_quantized and op.input(0).sizes[:1] != op.out.sizes[:1]


def _upsamples_odd_size(op: Op) -> bool:
    """Its shader for 3x3 weights at a stride of 2 takes the input in blocks of 2x2."""
    is_3x3 = op.input(1).sizes[1:3] == (3, 3) and op.options["stride_h"] == 2
    return is_3x3 and any(size % 2 for size in op.input(2).sizes[1:3])


def _pads_three_axes_of_a_batch(op: Op) -> bool:
    return len(op.out.sizes) == 3 and op.out.sizes[0] > 1


def _has_integer_vector(op: Op) -> bool:
    constants = (tensor for tensor in op.operands if tensor.is_constant)
    return _has_plain_integers(op) and any(math.prod(tensor.sizes) > 1 for tensor in constants)


def _has_constant_condition(op: Op) -> bool:
    return op.input(0).is_constant


def _has_one_input(op: Op) -> bool:
    return len(op.inputs) == 1


def _has_no_vector_of_indexes(op: Op) -> bool:
    return len(op.input(1).sizes) != 1


def _steps_backward(op: Op) -> bool:
    return min(ints(op.input(3)) or [1]) < 0


def _broadcasts_matrices(op: Op) -> bool:
    left, right = (tensor.sizes for tensor in op.operands)
    return len(right) > 2 and left[:-2] != right[:-2]


def _flattens_its_input(op: Op) -> bool:
    return _as_image(op.input(0).sizes)[-1] != op.input(1).sizes[-1]


def _has_slope_outside_0_to_1(op: Op) -> bool:
    return not 0 <= op.options["alpha"] <= 1


def _has_odd_slopes(op: Op) -> bool:
    x, slopes = _as_image(op.input(0).sizes), op.input(1).sizes
    is_per_channel = _is_vector(slopes) and slopes[-1:] == x[-1:]
    return not (is_per_channel or slopes in (x[1:], (1, *x[1:])))


def _has_slopes_per_cell_and_batch(op: Op) -> bool:
    return op.input(0).sizes[0] > 1 and not _is_vector(op.input(1).sizes)


def _aligns_axes_differently(op: Op) -> bool:
    """Whether a shorter operand, filled up in the middle, is not what broadcasting makes of it."""
    short, long = sorted((tensor.sizes for tensor in op.operands), key=len)
    if len(short) in (len(long), 0, 1):
        return False
    return len(long) < 4 or long[0] != 1 or (len(short) == 2 and short[0] != 1)


def _widens_both_sides(op: Op) -> bool:
    return all(math.prod(t.sizes) < math.prod(op.out.sizes) for t in op.operands)


def _widens_the_computed_side(op: Op) -> bool:
    return all(_as_image(t.sizes) != _as_image(op.out.sizes) for t in _computed(op))


def _has_batch(op: Op) -> bool:
    return any(_as_image(tensor.sizes)[0] != 1 for tensor in (*_computed(op), *op.outputs))


def _has_constant_image(op: Op) -> bool:
    return any(is_weight(tensor) and not _is_vector(tensor.sizes) for tensor in op.operands)


def _has_partial_constant_image(op: Op) -> bool:
    """One that spans only the rows or only the columns."""
    constants = (t.sizes for t in op.operands if is_weight(t) and not _is_vector(t.sizes))
    return any((1, 1, *shape)[-3:-1] != _as_image(op.out.sizes)[1:3] for shape in constants)


def _broadcasts_computed_operand(op: Op) -> bool:
    return len({_as_image(tensor.sizes) for tensor in _computed(op)}) > 1


def _broadcasts_more_than_channels(op: Op) -> bool:
    out = _as_image(op.out.sizes)
    fitting = (out, (1, 1, 1, out[-1]))
    return any(_as_image(tensor.sizes) not in fitting for tensor in _computed(op))


def _has_narrow_first_factor(op: Op) -> bool:
    first = op.input(0)
    return not is_weight(first) and _as_image(first.sizes)[-1] != _as_image(op.out.sizes)[-1]


def _is_no_image_mean(op: Op) -> bool:
    rank = len(op.input(0).sizes)
    return rank != 4 or {axis % 4 for axis in ints(op.input(1)) or ()} != {1, 2}


def _joins_constants(op: Op) -> bool:
    return any(map(is_weight, op.operands))


def _splits_that_meet(graph: Graph) -> Iterator[Hashable]:
    """Elementwise ops on two parts of one split, of which one comes straight from it.

    Which of these go wrong depends on the ops in between, so those are part of the description.
    The exact condition is not known, so a new split counts too.
    """
    paths: dict[Tensor, tuple[Op, tuple[str, ...]]] = {}
    for op in graph.ops:
        if op.kind in _SPLITS:
            paths.update(dict.fromkeys(op.outputs, (op, ())))
            yield None
        elif paths and op.outputs and (op.kind in kinds.ELEMENTWISE or op.kind == "RESHAPE"):
            parts = [paths[tensor] for tensor in dict.fromkeys(op.operands) if tensor in paths]
            if not parts:
                continue
            splits, steps = zip(*parts, strict=True)
            if len(set(splits)) < len(splits) and any({*path} <= {"RESHAPE"} for path in steps):
                yield op.kind, steps
            paths[op.out] = splits[0], (*steps[0][-3:], op.kind)


def _unread_quantized_parts(graph: Graph) -> list[None]:
    parts = (part for op in graph.ops if op.kind in _SPLITS for part in op.outputs)
    return [None for part in parts if part.is_quantized and not part.readers]


def _fused_outputs(graph: Graph) -> Iterator[Hashable]:
    """Outputs that a back end loses: between two ops that it merges, or before a split."""
    for tensor in graph.outputs:
        first = tensor.producer
        for second in (op for op in tensor.readers if isinstance(op, Op)):
            pair = (first, second) if first else ()
            is_folded = any(op.kind in kinds.LINEAR for op in pair) and any(map(_scales, pair))
            is_padding = first and first.kind == "PAD" and second.kind in _TAKE_PADDING
            if first and (is_folded or is_padding or second.kind in _SPLITS):
                yield first.kind, second.kind


def _scales(op: Op) -> bool:
    return op.kind in ("ADD", "MUL") and any(map(is_weight, op.operands))


_LOSES_OUTPUT = GraphLimit(_fused_outputs, "a GPU would merge two ops, and lose an output")
_COMMON = [
    Limit(WRONG, "LEAKY_RELU", _has_slope_outside_0_to_1, "with a slope outside 0 to 1"),
    Limit(REFUSED, "BATCH_MATMUL SELECT SELECT_V2", _reads_one_tensor_twice, "of one tensor twice"),
    Limit(FALLBACK, _EVERY_KIND, _has_over_four_axes, "on more than four axes"),
    Limit(FALLBACK, _EVERY_KIND, _has_wide_or_int16_data, "on this type"),
    Limit(FALLBACK, _EVERY_KIND, _has_only_constants, "of constants"),
    Limit(FALLBACK, "TRANSPOSE_CONV", "fused_activation_function", "with an activation"),
    Limit(FALLBACK, "PAD PADV2 MIRROR_PAD", "!rank3", "on fewer than three axes"),
    Limit(FALLBACK, "STRIDED_SLICE", _CHANGES_RANK, "that adds or drops axes"),
    Limit(FALLBACK, "STRIDED_SLICE", _steps_backward, "that steps backward"),
    Limit(FALLBACK, "GATHER", _has_no_vector_of_indexes, "whose indexes are no vector"),
    Limit(FALLBACK, "TRANSPOSE", "!rank2", "of a vector"),
]

ACCELERATOR = Device(
    "LiteRT's GPU accelerator",
    [
        *_COMMON,
        Limit(WRONG, "FULLY_CONNECTED", _flattens_its_input, "that flattens its input"),
        Limit(REFUSED, "PRELU", _has_slopes_per_cell_and_batch, "with these slopes"),
        Limit(WRONG, "FULLY_CONNECTED", _merges_rows_for_int8_weights, "that merges leading axes"),
        Limit(WRONG, "TRANSPOSE_CONV", _upsamples_odd_size, "of an odd height or width"),
        Limit(WRONG, "PAD PADV2", _pads_three_axes_of_a_batch, "on three axes with a batch"),
        Limit(WRONG, "PAD PADV2", _has_plain_integers, "on integers"),
        Limit(WRONG, _TWO_SIDED, _has_integer_vector, "with a vector of integers"),
        Limit(WRONG, "CONCATENATION", _has_one_input, "of one tensor"),
        Limit(REFUSED, "PACK", _reads_one_tensor_twice, "of a tensor with itself"),
        Limit(REFUSED, "SELECT SELECT_V2", _has_constant_condition, "with a constant condition"),
        Limit(FALLBACK, "FULLY_CONNECTED", "w_uint8", "with uint8 weights"),
        Limit(FALLBACK, _SPLITS | {"MEAN"}, _has_plain_integers, "on integers"),
        Limit(FALLBACK, "BATCH_MATMUL", _broadcasts_matrices, "that broadcasts"),
        Limit(FALLBACK, _EVERY_KIND - _ACCELERATOR_KINDS),
        Limit(FALLBACK, _BUT_ADD_AND_MUL, _reads_one_tensor_twice, "of a tensor with itself"),
        Limit(FALLBACK, "PRELU", _has_odd_slopes, "with these slopes"),
    ],
    [
        GraphLimit(_splits_that_meet, "LiteRT's GPU accelerator could mix up the parts of a split"),
        GraphLimit(_unread_quantized_parts, "a GPU would crash on the unread part of a split"),
        _LOSES_OUTPUT,
    ],
    has_one_partition=True,
)

_CLASSIC = [
    *_COMMON,
    Limit(WRONG, "BATCH_MATMUL", "adj_x/adj_y", "that transposes an operand"),
    Limit(REFUSED, "FULLY_CONNECTED", _flattens_its_input, "that flattens its input"),
    Limit(REFUSED, "PRELU", _has_odd_slopes, "with these slopes"),
    Limit(REFUSED, _BUT_ADD_AND_MUL, _reads_one_tensor_twice, "of a tensor with itself"),
    Limit(FALLBACK, _EVERY_KIND - _CLASSIC_KINDS),
    Limit(FALLBACK, _EVERY_KIND - {"CAST", "GATHER"}, _has_plain_integers, "on integers"),
    Limit(FALLBACK, "ADD MUL", _aligns_axes_differently, "of operands of these ranks"),
    Limit(FALLBACK, "MUL", _widens_both_sides, "that broadcasts both operands"),
    Limit(FALLBACK, "SLICE STRIDED_SLICE", "!rank3", "on fewer than three axes"),
]
CLASSIC_DELEGATE = Device("the classic GPU delegate", _CLASSIC, has_one_partition=True)

OPENGL = Device(
    "the GPU delegate's OpenGL back end",
    [
        *_CLASSIC,
        Limit(WRONG, "MUL", _has_partial_constant_image, "by a constant of this shape"),
        Limit(WRONG, _BUT_ADD_AND_MUL, _broadcasts_computed_operand, "that broadcasts"),
        Limit(REFUSED, _NO_SHADER),
        Limit(REFUSED, _CLASSIC_KINDS - {"DEQUANTIZE"}, _has_batch, "with a first axis over 1"),
        Limit(REFUSED, _TWO_SIDED, _widens_the_computed_side, "that broadcasts"),
        Limit(REFUSED, _BUT_ADD_AND_MUL, _has_constant_image, "with a constant of this shape"),
        Limit(REFUSED, "ADD", _broadcasts_more_than_channels, "that broadcasts"),
        Limit(REFUSED, "MUL", _has_narrow_first_factor, "that broadcasts its first operand"),
        Limit(REFUSED, "MEAN", _is_no_image_mean, "over other axes than height and width"),
        Limit(REFUSED, "PAD PADV2 MIRROR_PAD", "!rank4", "on three axes"),
        Limit(REFUSED, "CONCATENATION PACK", _joins_constants, "of a constant"),
    ],
    has_one_partition=True,
)
