"""When each tensor needs memory, as TFLite Micro counts it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tflite_post.analysis.cost import elements
from tflite_post.ir import DType, Graph, Op, Tensor

ALIGNMENT = 16


class Life(NamedTuple):
    """Steps count from 1; inputs are there at step 0."""

    first: int
    last: int
    size: int


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def arena_bytes(tensor: Tensor) -> int:
    """What it takes of the memory that tensors share."""
    if tensor.is_constant or tensor.is_variable:
        return 0
    # The runtime goes by the stored shape, even where that is too large.
    return aligned(max(tensor.nbytes, math.prod(tensor.stored_shape) * tensor.dtype.bits // 8))


def scratch_bytes(op: Op) -> int:
    """Of the reference kernels that add up in a buffer as large as their result."""
    if op.kind not in ("TRANSPOSE_CONV", "MEAN", "SUM") or not (op.outputs and op.out.is_quantized):
        return 0
    is_wide = op.kind == "TRANSPOSE_CONV" and op.out.dtype is DType.INT16
    return aligned(elements(op.out) * (8 if is_wide else 4))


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
