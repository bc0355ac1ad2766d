"""A way to run the first graph, and the arena that it needs by estimate."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tflite_post.format.indexed_metadata import MEMORY_PLAN, empty_plan
from tflite_post.ir import Model, Op
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.passes.memory import placement
from tflite_post.passes.memory.persistent import overhead
from tflite_post.passes.memory.sharing import Owner


class Candidate(NamedTuple):
    ops: list[Op]
    tiled_blocks: list[tuple[int, int, int]]  # first op, end, and number of strips
    arena: int  # by estimate
    plan: Mapping[Owner, int]  # empty if the runtime places the tensors

    @property
    def price(self) -> tuple[int, int, int]:
        return count_macs(self.ops), len(self.ops), self.arena


def count_macs(ops: Iterable[Op]) -> int:
    return sum(map(multiply_accumulates, ops))


def can_plan(model: Model) -> bool:
    """TFLite Micro gives every subgraph the offsets of the first."""
    return len(model.graphs) == 1


def estimate(model: Model) -> int:
    return as_it_stands(model).arena


def as_it_stands(model: Model) -> Candidate:
    graph = model.graphs[0]
    planned = graph.tensors() if model.get_metadata(MEMORY_PLAN) else ()
    plan: dict[Owner, int] = {t: t.arena_offset for t in planned if t.arena_offset >= 0}
    return by_runtime(model, list(graph.ops), plan)


def by_runtime(model: Model, ops: list[Op], plan: Mapping[Owner, int]) -> Candidate:
    """With the runtime placing every tensor that `plan` leaves out."""
    size = placement.greedy(model.graphs[0], ops, plan).size
    return Candidate(ops, [], size + overhead(model, ops), plan)


def with_plan(model: Model, candidate: Candidate, shares: bool, is_thorough: bool) -> Candidate:
    """The candidate with an offline plan, if that needs less."""
    placed = placement.offline(model.graphs[0], candidate.ops, shares, is_thorough)
    arena = placed.size + overhead(model, candidate.ops)
    if arena >= candidate.arena:
        return candidate
    return candidate._replace(arena=arena, plan=placed.offsets)


def replanned(model: Model, goal: int = 0) -> Candidate:
    """For an edited model that came with a memory plan. A plan that meets `goal` will do.

    Its kernels may be a vendor's own, so no tensor shares bytes with another that is in use.
    """
    best = by_runtime(model, list(model.graphs[0].ops), {})
    for is_thorough in (False, True) if can_plan(model) else ():
        if best.arena > goal:
            best = with_plan(model, best, shares=False, is_thorough=is_thorough)
    return best


def adopt(model: Model, candidate: Candidate) -> None:
    graph = model.graphs[0]
    if candidate.ops != list(graph.ops):
        for op in list(graph.ops):
            graph.remove(op)
        for op in candidate.ops:
            graph.add(op)
    for tensor in graph.tensors():
        tensor.arena_offset = candidate.plan.get(tensor, -1)
    if not candidate.plan:
        model.set_metadata(MEMORY_PLAN, None)
    elif model.get_metadata(MEMORY_PLAN) is None:
        model.set_metadata(MEMORY_PLAN, empty_plan())
