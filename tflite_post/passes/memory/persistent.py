"""The part of the arena that lasts: TFLite Micro's records of tensors and ops.

The sizes are those of its reference kernels on a 64-bit machine.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

from tflite_post.ir import DType, Graph, Model, Op, Tensor
from tflite_post.ops.cost import elements
from tflite_post.ops.kinds import LINEAR
from tflite_post.passes.memory.lifetimes import (
    ALIGNMENT,
    aligned,
    custom_count,
    index_buffers,
    lifetimes,
    scratch_buffers,
    stored_bytes,
)
from tflite_post.passes.memory.placement import greedy

_INTERPRETER, TENSOR = 528, 24
_SUBGRAPH, _PORT, _QUANTIZATION, _SCRATCH_HANDLE, _VARIABLE = 32, 72, 24, 8, 48
_SOFTMAX_TABLES = 2080  # for int16
_RESCALING, _FFT, _RING_BUFFER = 48, 320, 80
_UNLISTED = 208  # enough for any custom op that TFLite Micro has
_KINDS_BY_SIZE = {
    64: """ADD_N BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CEIL COS DYNAMIC_UPDATE_SLICE EXP
        EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
        MAXIMUM MINIMUM NEG REVERSE_V2 ROUND SIN SLICE SQRT SQUARE TRANSPOSE ZEROS_LIKE""",
    68: "ARG_MAX ARG_MIN RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SHAPE SPLIT SPLIT_V",
    72: "CAST GATHER PACK UNPACK",
    80: "EMBEDDING_LOOKUP LOGISTIC RELU6 SELECT_V2 SPACE_TO_BATCH_ND TANH",
    84: "L2_NORMALIZATION",
    96: """ABS DEQUANTIZE EQUAL GREATER GREATER_EQUAL HARD_SWISH LESS LESS_EQUAL NOT_EQUAL PRELU
        QUANTIZE RELU RSQRT""",
    100: "BATCH_MATMUL DEPTH_TO_SPACE DIV LEAKY_RELU MIRROR_PAD RESHAPE SPACE_TO_DEPTH SQUEEZE",
    104: "ASSIGN_VARIABLE CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE",
    112: "LOG_SOFTMAX",
    116: "CUMSUM MEAN MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
    128: "PAD PADV2 SVDF",
    136: "ADD AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D SUB",
    148: "SOFTMAX",
    152: "CONCATENATION",
    172: "CONV_2D DEPTHWISE_CONV_2D",
    176: "FULLY_CONNECTED SQUARED_DIFFERENCE",
    180: "TRANSPOSE_CONV",
    184: "STRIDED_SLICE",
    320: "ELU",
    768: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
"""An op's node, its options, and what its kernel keeps whatever the operands."""
_BY_KIND = {kind: size for size, kinds in _KINDS_BY_SIZE.items() for kind in kinds.split()}


def op_bytes(op: Op) -> int:
    fixed = _BY_KIND.get(op.kind, _UNLISTED if op.is_custom else min(_KINDS_BY_SIZE))
    handles = len(scratch_buffers(op)) + len(index_buffers(op))
    return fixed + _SCRATCH_HANDLE * handles + _buffer_bytes(op)


def _buffer_bytes(op: Op) -> int:
    """What a kernel keeps that depends on its operands."""
    x, weights = op.optional_input(0), op.optional_input(1)
    if not (x and op.outputs):
        return 0
    if op.kind == "BATCH_MATMUL" and weights:
        flags = op.options.fields
        # The kernel wants its right side transposed, so that one is copied unless the flag is set.
        copied = [x] * bool(flags.get("adj_x")) + [weights] * (not flags.get("adj_y"))
        copies = sum(aligned(TENSOR) + _shape_bytes(t) + aligned(stored_bytes(t)) for t in copied)
        return _shape_bytes(op.out) + _RESCALING * x.is_quantized + copies
    if op.kind in ("EMBEDDING_LOOKUP", "GATHER", "GATHER_ND"):
        return _shape_bytes(op.out)
    if op.kind == "SOFTMAX" and x.dtype is DType.INT16:
        return _SOFTMAX_TABLES
    if op.kind in LINEAR:
        is_per_channel = op.kind != "FULLY_CONNECTED" or bool(weights and weights.is_per_channel)
        channels = abs(op.out.shape[-1]) if op.out.shape else 0
        # A multiplier and a shift for each channel, in float convolutions too.
        return 2 * aligned(4 * channels) * is_per_channel
    return _signal_bytes(op) if op.label.startswith("Signal") else 0


def _shape_bytes(tensor: Tensor) -> int:
    """For the copy of a shape that a kernel makes, so that it can write to it."""
    return aligned(4 + 4 * len(tensor.stored_shape))


def _signal_bytes(op: Op) -> int:
    """The state of an op of the Signal library."""
    name, x, count = op.label.removeprefix("Signal"), op.input(0), partial(custom_count, op)
    width, shape = x.dtype.bits // 8, x.stored_shape or (1,)
    if name in ("Rfft", "Irfft"):  # twiddle factors, and a buffer of half the length
        return _FFT + 5 * width * count("fft_length") // 2
    if name == "OverlapAdd":
        return math.prod(shape[:-2]) * (ALIGNMENT + aligned(width * shape[-1]))
    if name in ("Delay", "Framer", "Stacker"):
        samples = {
            "Delay": shape[-1] + count("delay_length"),
            "Framer": count("frame_size") + count("frame_step"),
            "Stacker": sum(map(elements, op.outputs)),
        }[name]
        # Each row has a ring buffer, which holds every sample twice.
        return math.prod(shape[:-1]) * (_RING_BUFFER + aligned(2 * width * samples))
    if name == "FilterBank":
        return aligned(8 * (count("num_channels") + 1))
    return aligned(4 * count("num_channels"))


def _port_bytes(tensor: Tensor) -> int:
    """The interpreter keeps a full tensor for each input and output."""
    if not tensor.quant:
        return _PORT
    return _PORT + _QUANTIZATION + 8 * (len(tensor.quant.scales) // 2 + 1)


def _variable(handle: Tensor) -> object:
    """Each graph has a handle of its own for a variable, with the same options."""
    source = handle.producer
    return source.options if source and source.kind == "VAR_HANDLE" else handle


def _callees(op: Op) -> list[Graph]:
    """The graphs that an op calls. One that is both branches of an IF is listed twice."""
    fields = op.options.fields.values() if op.options.graphs else ()
    return [field for field in fields if isinstance(field, Graph)]


def _called_bytes(model: Model) -> int:
    """For the tensors of all graphs but the first, as if they were live at its peak.

    The runtime plans all graphs as one. A graph is live together with its callers, and one that
    is not called exactly once has all its tensors live at the same time.
    """
    others = model.graphs[1:]
    calls = Counter(graph for op in model.ops() for graph in _callees(op))
    unplanned = [graph for graph in others if calls[graph] != 1]
    for graph in unplanned:  # the list grows by their callees meanwhile
        unplanned += {g for op in graph.ops for g in _callees(op)}.difference(unplanned)
    total = sum(life.size for g in unplanned for life in lifetimes(g, list(g.ops)).values())
    sizes = {g: greedy(g, list(g.ops)).size for g in others if g not in unplanned}
    callers = [graph for graph in sizes if any(map(_callees, graph.ops))]
    return total + sum(map(sizes.pop, callers)) + max(sizes.values(), default=0)


def overhead(model: Model, first_ops: Sequence[Op]) -> int:
    """All of the arena but the first graph's tensors, when that graph runs `first_ops`."""
    first, *others = model.graphs
    ops = [*first_ops, *(op for graph in others for op in graph.ops)]
    tensors = {t for op in ops for t in (*op.inputs, *op.outputs, *op.extras.intermediates) if t}
    tensors.update(*(graph.inputs + graph.outputs for graph in model.graphs))
    variables = {
        _variable(op.input(0)): _VARIABLE + aligned(op.input(1).nbytes)
        for op in ops
        if op.kind == "ASSIGN_VARIABLE" and len(op.operands) == 2
    }
    return (
        _INTERPRETER
        + _SUBGRAPH * len(others)
        + _called_bytes(model)
        + TENSOR * len(tensors)
        + sum(map(_port_bytes, first.inputs + first.outputs))
        + sum(aligned(tensor.nbytes) for tensor in tensors if tensor.is_variable)
        + sum(variables.values())
        + sum(map(op_bytes, ops))
        # Index buffers are placed last, so at worst on top of all tensors.
        + max((sum(index_buffers(op)) for op in ops), default=0)
    )
