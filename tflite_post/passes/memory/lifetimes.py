"""When each tensor needs memory, as TFLite Micro counts it."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from flatbuffers import flexbuffers

from tflite_post.ir import CUSTOM, DType, Graph, Op, Tensor
from tflite_post.ops.cost import elements

ALIGNMENT = 16
_CELL_STATE = 19  # among an LSTM's inputs
_INDEXING = ("MEAN", "MIRROR_PAD", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM")


class Life(NamedTuple):
    """Steps count from 1; inputs are there at step 0."""

    first: int
    last: int
    size: int


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def arena_bytes(tensor: Tensor) -> int:
    """What a tensor takes of the memory that tensors share."""
    return 0 if tensor.is_constant or tensor.is_variable else aligned(stored_bytes(tensor))


def stored_bytes(tensor: Tensor) -> int:
    """The runtime goes by the stored shape, even where that is too large."""
    return max(tensor.nbytes, math.prod(tensor.stored_shape) * tensor.dtype.bits // 8)


def scratch_bytes(op: Op) -> int:
    return sum(map(aligned, scratch_buffers(op)))


def scratch_buffers(op: Op) -> list[int]:
    """The bytes of each buffer that a reference kernel works in while it runs."""
    if op.kind not in _SCRATCH:
        return []
    try:
        return _SCRATCH[op.kind](op)
    except IndexError:  # it lacks an operand, and does not load
        return []


def index_buffers(op: Op) -> list[int]:
    """The bytes of a kernel's small buffers of axes or pointers: too many to place one by one."""
    if op.kind == "ADD_N":
        return [aligned(8 * len(op.inputs))] * (1 + any(t.is_quantized for t in op.outputs))
    if op.kind not in _INDEXING or len(operands := op.operands) != 2:
        return []
    rank = len(operands[0].stored_shape)
    second = rank if op.kind == "MIRROR_PAD" else elements(operands[1])
    return [aligned(4 * rank), aligned(4 * second)]


def _sums(op: Op) -> list[int]:
    return [4 * elements(op.out)] if op.out.dtype.is_integer else []


def _unpacked_weights(op: Op) -> list[int]:
    return [elements(op.input(1))] if op.input(1).dtype is DType.INT4 else []


def _transpose_conv(op: Op) -> list[int]:
    if op.out.dtype is not DType.INT16:
        return _sums(op) + _unpacked_weights(op)
    bias = op.optional_input(3)
    widened = [8 * elements(bias)] if bias and bias.dtype is DType.INT16 else []
    return [8 * elements(op.out), *widened]


def _svdf(op: Op) -> list[int]:
    batch, filters = (math.prod(t.stored_shape[:1]) for t in (op.out, op.input(1)))
    return [4 * batch * filters, *_sums(op)]


def _lstm(op: Op) -> list[int]:
    """A buffer as large as the cell state for each of the four gates."""
    return [op.input(_CELL_STATE).nbytes] * 4


def _detection(op: Op) -> list[int]:
    """Decoded boxes, scores, and the candidates of the non-maximum suppression."""
    boxes, scores = math.prod(op.input(1).stored_shape[1:2]), elements(op.input(1))
    found, classes = custom_count(op, "max_detections"), custom_count(op, "num_classes")
    per_box = [4, 1, 1, 1, found, found, found, max(classes, found), min(boxes, found)]
    return [boxes, 4 * scores, *(4 * boxes * count for count in per_box)]


def _fft(op: Op) -> list[int]:
    return [custom_count(op, "fft_length") * op.out.dtype.bits // 8]


def custom_count(op: Op, name: str) -> int:
    """A size among a custom op's options. A kernel takes a missing one as 0."""
    content = bytes(op.extras.custom_options.view) if op.extras.custom_options else b""
    try:
        return max(int(flexbuffers.GetRoot(content).AsMap[name].AsInt), 0)
    except Exception:  # empty or damaged options can make flexbuffers raise anything
        return 0


_SCRATCH: dict[str, Callable[[Op], list[int]]] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _unpacked_weights),
    **dict.fromkeys(("MEAN", "SUM"), _sums),
    **dict.fromkeys((f"{CUSTOM}SignalRfft", f"{CUSTOM}SignalIrfft"), _fft),
    "SVDF": _svdf,
    "TRANSPOSE_CONV": _transpose_conv,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    f"{CUSTOM}TFLite_Detection_PostProcess": _detection,
}


def lifetimes(graph: Graph, ops: Sequence[Op]) -> dict[Tensor | Op, Life]:
    """Of the graph's tensors when it runs `ops`; an op stands for its scratch buffer."""
    spans = {tensor: [0, 0] for tensor in graph.inputs}
    for step, op in enumerate(ops, 1):
        for tensor in op.operands:
            spans.setdefault(tensor, [0, 0])[1] = step
        for tensor in op.outputs:
            spans[tensor] = [step, step]
    for tensor in graph.outputs:
        spans.setdefault(tensor, [0, 0])[1] = len(ops)
    lives: dict[Tensor | Op, Life] = {
        t: Life(first, last, arena_bytes(t)) for t, (first, last) in spans.items()
    }
    lives |= {op: Life(step, step, scratch_bytes(op)) for step, op in enumerate(ops, 1)}
    return {owner: life for owner, life in lives.items() if life.size}


def profile(graph: Graph, ops: Sequence[Op] | None = None) -> list[int]:
    """The bytes that are live while each op runs."""
    ops = list(graph.ops) if ops is None else ops
    changes = [0] * (len(ops) + 2)
    for first, last, size in lifetimes(graph, ops).values():
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes))[1:-1]
