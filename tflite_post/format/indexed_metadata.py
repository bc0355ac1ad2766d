"""Metadata that counts tensors or ops. It is lifted into the graph, and written anew from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tflite_post.ir import Buffer, Model, Tensor

MEMORY_PLAN = "OfflineMemoryAllocation"
CONTROL_EDGES = "model_control_dependencies"
COMPRESSION = "COMPRESSION_METADATA"


def lift(model: Model, tensors: Sequence[Sequence[Tensor]]) -> None:
    if plan := model.get_metadata(MEMORY_PLAN):
        offsets = np.frombuffer(plan, "<i4", len(plan) // 4)[3:].tolist()
        for tensor, offset in zip((t for graph in tensors for t in graph), offsets, strict=False):
            tensor.arena_offset = offset
    if edges := model.get_metadata(CONTROL_EDGES):
        numbers = iter(list(_decode(edges))[2:])
        for graph in model.graphs:
            # Op indexes are zigzag-coded, which doubles them.
            ops = {2 * index: op for index, op in enumerate(graph.ops)}
            for _ in range(next(numbers, 0)):
                graph.control_edges.append((ops[next(numbers, -1)], ops[next(numbers, -1)]))


def lowered(model: Model, tensors: Sequence[Sequence[Tensor]]) -> list[tuple[str, Buffer | None]]:
    """The model's metadata, with the indexes of the file that is being written."""
    fresh = {}
    if plan := model.get_metadata(MEMORY_PLAN):
        offsets = [tensor.arena_offset for graph in tensors for tensor in graph]
        fresh[MEMORY_PLAN] = Buffer(plan[:8] + np.array([len(offsets), *offsets], "<i4").tobytes())
    if model.get_metadata(CONTROL_EDGES):
        numbers = [1, len(model.graphs)]
        for graph in model.graphs:
            index = {op: index for index, op in enumerate(graph.ops)}
            numbers.append(len(graph.control_edges))
            numbers += [2 * index[op] for edge in graph.control_edges for op in edge]
        fresh[CONTROL_EDGES] = Buffer(bytes(_encode(numbers)))
    return [(name, fresh.get(name, payload)) for name, payload in model.metadata]


def _decode(varints: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in varints:
        number |= (byte & 0x7F) << shift
        shift = min(shift + 7, 64)
        if byte < 0x80:
            yield number
            number = shift = 0


def _encode(numbers: Sequence[int]) -> Iterator[int]:
    for number in numbers:
        shifts = range(0, max(number.bit_length(), 1), 7)
        for shift in shifts:
            yield number >> shift & 0x7F | (0 if shift == shifts[-1] else 0x80)
