"""The order of independent ops that keeps the least alive."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.ops.effects import is_pure
from tflite_post.passes.memory.lifetimes import arena_bytes, scratch_bytes

_WIDEST_BEAM = 48
_CHOICES = 6  # of the ops that could run next
_EFFORT = 100_000  # steps tried in all


class _Partial(NamedTuple):
    """Some ops in order. Sets of ops are bit masks."""

    peak: int
    live: int
    done: int
    ready: tuple[int, ...]
    last: int = -1
    earlier: _Partial | None = None


def leanest_order(graph: Graph) -> list[Op]:
    """By a beam search. Ops with state, and unknown ones, keep their order among themselves."""
    ops = list(graph.ops)
    before, after = _dependencies(graph, ops)
    readers: dict[Tensor, int] = {}
    for number, op in enumerate(ops):
        for tensor in op.operands:
            readers[tensor] = readers.get(tensor, 0) | 1 << number
    touched = [[t for t in {*op.operands, *op.outputs} if graph not in t.readers] for op in ops]
    freeing = [[(readers.get(t, 0), arena_bytes(t)) for t in tensors] for tensors in touched]
    written = [sum(map(arena_bytes, op.outputs)) for op in ops]
    scratch = list(map(scratch_bytes, ops))

    def extended(partial: _Partial, number: int) -> _Partial:
        done, live = partial.done | 1 << number, partial.live + written[number]
        freed = sum(size for mask, size in freeing[number] if not mask & ~done)
        opened = (other for other in after[number] if not before[other] & ~done)
        ready = tuple(sorted({*partial.ready, *opened} - {number}))
        peak = max(partial.peak, live + scratch[number])
        return _Partial(peak, live - freed, done, ready, number, partial)

    live = sum(arena_bytes(tensor) for tensor in graph.inputs if tensor.readers)
    beam = [_Partial(0, live, 0, tuple(n for n, mask in enumerate(before) if not mask))]
    width = max(1, min(_WIDEST_BEAM, _EFFORT // (_CHOICES * len(ops) + 1)))
    for _ in ops:
        grown = (extended(partial, n) for partial in beam for n in partial.ready[:_CHOICES])
        best: dict[int, _Partial] = {}
        for partial in sorted(grown, key=lambda partial: (partial.peak, partial.live)):
            best.setdefault(partial.done, partial)
        beam = list(best.values())[:width]

    order, partial = [], beam[0]
    while partial.earlier is not None:
        order.append(ops[partial.last])
        partial = partial.earlier
    return order[::-1]


def _dependencies(graph: Graph, ops: list[Op]) -> tuple[list[int], list[list[int]]]:
    """For each op, a mask of those that must come before it, and a list of those that wait."""
    numbers = {op: number for number, op in enumerate(ops)}
    effects = [op for op in ops if not is_pure(op)]
    edges = {(t.producer, op) for op in ops for t in op.operands if t.producer}
    edges.update(pairwise(effects), graph.control_edges)
    before, after = [0] * len(ops), [list[int]() for _ in ops]
    for first, second in (edge for edge in edges if edge[0] in numbers and edge[1] in numbers):
        before[numbers[second]] |= 1 << numbers[first]
        after[numbers[first]].append(numbers[second])
    return before, after
