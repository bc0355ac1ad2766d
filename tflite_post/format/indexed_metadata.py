"""Metadata that counts tensors or ops. It is lifted into the graph, and written anew from it."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tflite_post.format.cursor import UnknownFieldError
from tflite_post.ir import Buffer, Graph, Model, Tensor

MEMORY_PLAN = "OfflineMemoryAllocation"
CONTROL_EDGES = "model_control_dependencies"
COMPRESSION = "COMPRESSION_METADATA"
_EDGES_VERSION = 1


class _Invalid(Buffer):
    """A payload that runtimes reject or ignore. Renumbered, it would start to mislead them."""


def lift(model: Model, tensors: Sequence[Sequence[Tensor]]) -> None:
    fits = {}
    if plan := model.get_metadata(MEMORY_PLAN):
        fits[MEMORY_PLAN] = _lift_plan(plan, [tensor for graph in tensors for tensor in graph])
    if edges := model.get_metadata(CONTROL_EDGES):
        fits[CONTROL_EDGES] = _lift_edges(edges, model.graphs)
    model.metadata = [
        (name, _Invalid(payload.view) if payload and not fits.get(name, True) else payload)
        for name, payload in model.metadata
    ]


def _lift_plan(plan: bytes, tensors: Sequence[Tensor]) -> bool:
    numbers = np.frombuffer(plan, "<i4", len(plan) // 4).tolist()
    if len(numbers) < 3 + len(tensors) or numbers[2] != len(tensors):
        return False
    for tensor, offset in zip(tensors, numbers[3:], strict=False):
        tensor.arena_offset = offset
    return True


def _lift_edges(edges: bytes, graphs: Sequence[Graph]) -> bool:
    numbers = _decode(edges)
    if next(numbers, _EDGES_VERSION) != _EDGES_VERSION:
        raise UnknownFieldError("a kind of control dependencies")
    if next(numbers, None) != len(graphs):
        return False
    lists = []
    for _ in graphs:
        count = next(numbers, len(edges))
        lists.append(ends := list(islice(numbers, 2 * min(count, len(edges)))))
        if len(ends) != 2 * count:
            return False
    if next(numbers, None) is not None:
        return False
    for graph, ends in zip(graphs, lists, strict=True):
        # Op indexes are zigzag-coded, which doubles them.
        ops = {2 * index: op for index, op in enumerate(graph.ops)}
        graph.control_edges = [(ops[a], ops[b]) for a, b in zip(ends[::2], ends[1::2], strict=True)]
    return True


def empty_plan() -> bytes:
    """The head of a plan for one graph. The writer adds each tensor's `arena_offset`."""
    return np.array([0, 1, 0], "<i4").tobytes()


def lowered(model: Model, tensors: Sequence[Sequence[Tensor]]) -> list[tuple[str, Buffer | None]]:
    """The model's metadata, with the indexes of the file that is being written."""
    fresh = {}
    if plan := model.get_metadata(MEMORY_PLAN):
        offsets = [tensor.arena_offset for graph in tensors for tensor in graph]
        fresh[MEMORY_PLAN] = Buffer(plan[:8] + np.array([len(offsets), *offsets], "<i4").tobytes())
    if model.get_metadata(CONTROL_EDGES):
        numbers = [_EDGES_VERSION, len(model.graphs)]
        for graph in model.graphs:
            index = {op: index for index, op in enumerate(graph.ops)}
            edges = [edge for edge in graph.control_edges if index.keys() >= {*edge}]
            numbers += [len(edges), *(2 * index[op] for edge in edges for op in edge)]
        fresh[CONTROL_EDGES] = Buffer(bytes(_encode(numbers)))
    return [
        (name, payload if isinstance(payload, _Invalid) else fresh.get(name, payload))
        for name, payload in model.metadata
    ]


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
