"""Chooses among orders, strips and plans for the first graph, by the arena that each needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from tflite_post.analysis.cost import multiply_accumulates
from tflite_post.analysis.targets import Target
from tflite_post.analysis.versions import required_version
from tflite_post.format.indexed_metadata import MEMORY_PLAN, empty_plan
from tflite_post.ir import Model, Op, Tensor
from tflite_post.memory import placement
from tflite_post.memory.lifetimes import profile
from tflite_post.memory.order import leanest_order
from tflite_post.memory.persistent import persistent_bytes
from tflite_post.memory.search import Cut, Search
from tflite_post.memory.strips import in_strips

_SHORTLIST = 8
_MOST_TRIED = 24
_NEAR = 1.01  # arenas this close count as one, and the cheaper wins


class Budget(NamedTuple):
    arena: int | None  # the most that it may take
    wants_least: bool  # or else the cheapest plan that fits
    extra_macs: float  # as a share of the model's own


class Candidate(NamedTuple):
    arena: int
    macs: int
    ops: list[Op]
    stretches: list[Cut]


def estimate(model: Model) -> int:
    """The arena of a model as it stands."""
    graph = model.graphs[0]
    planned = [
        t.arena_offset + t.nbytes
        for t in graph.tensors()
        if t.arena_offset >= 0 and not t.is_constant
    ]
    has_plan = planned and model.get_metadata(MEMORY_PLAN)
    return (max(planned) if has_plan else placement.greedy(graph, list(graph.ops)).size) + _rest(
        model, graph.ops
    )


def _rest(model: Model, ops: Iterable[Op]) -> int:
    """All but the first graph's tensors. Called graphs are counted as if at its peak."""
    others = model.graphs[1:]
    called = max((max(profile(graph), default=0) for graph in others), default=0)
    return persistent_bytes([*ops, *(op for graph in others for op in graph.ops)]) + called


class Planner:
    def __init__(self, model: Model, target: Target, may_plan: bool) -> None:
        self.model, self.graph, self.target = model, model.graphs[0], target
        self.may_plan = may_plan and can_plan(model)
        self.macs = sum(map(multiply_accumulates, self.graph.ops))
        self._strips: dict[tuple[Search, Cut], list[Op]] = {}
        self._constants: dict[object, Tensor] = {}  # each tensor costs a record, so strips share

    def choose(self, budget: Budget, may_reorder: bool = True) -> Candidate:
        """The least arena, or the cheapest that fits. If none fits, it is the least as well."""
        orders = [list(self.graph.ops)]
        if may_reorder and (leanest := leanest_order(self.graph)) != orders[0]:
            orders.append(leanest)
        most_macs = self.macs * (1 + budget.extra_macs)
        searches = [
            Search(self.graph, ops, shares)
            for ops in orders
            for shares in (False, True)[: 1 + self.may_plan]
        ]
        sketches = [
            (search, plan)
            for search in searches
            for plan in search.plans()
            if any(cut.strips > 1 for cut in plan)
        ]
        # Estimates of arithmetic run a little high, so those just over the limit get a try.
        sketches = [
            s
            for s in sketches
            if sum(cut.macs for cut in s[1]) <= 1.1 * self.macs * budget.extra_macs
        ]

        tried = [self._weigh(ops, []) for ops in orders]
        if budget.arena is not None and not budget.wants_least:
            rest = _rest(self.model, self.graph.ops)
            hopeful = sorted(
                (s for s in sketches if _guess(s[1]) + rest <= 1.05 * budget.arena),
                key=lambda s: _price(s[1]),
            )
            fitting = (
                c
                for c in chain(tried, self._built(hopeful[:_MOST_TRIED], most_macs))
                if self._polished(c, budget.arena).arena <= budget.arena
            )
            if found := next(fitting, None):
                return self._polished(found, budget.arena)
        for search in searches:
            own = sorted((s for s in sketches if s[0] is search), key=lambda s: _guess(s[1]))
            tried += islice(self._built(own[:_MOST_TRIED], most_macs), _SHORTLIST // len(orders))
        finalists = [self._polished(c, 0) for c in sorted(tried, key=lambda c: c.arena)[:3]]
        least = min(candidate.arena for candidate in finalists)
        limit = least if budget.arena else least * _NEAR
        return min(
            (c for c in (*tried, *finalists) if c.arena <= limit),
            key=lambda c: (c.macs, len(c.ops), c.arena),
        )

    def _built(
        self, sketches: Sequence[tuple[Search, list[Cut]]], most_macs: float
    ) -> Iterator[Candidate]:
        for search, plan in sketches:
            ops = [op for cut in plan for op in self._ops_of(search, cut)]
            fits = not any(self.target.misfit(op) for op in _one_of_each(ops))
            if fits and sum(map(multiply_accumulates, ops)) <= most_macs:
                yield self._weigh(ops, [cut for cut in plan if cut.strips > 1])

    def _ops_of(self, search: Search, cut: Cut) -> Sequence[Op]:
        if cut.strips == 1:
            return search.ops[cut.start : cut.stop]
        if (search, cut) not in self._strips:
            layers = [layer for layer in search.layers[cut.start : cut.stop] if layer]
            ops = in_strips(layers, search.results(cut), cut.strips, slice_first=search.shares)
            for op in ops:
                op.inputs = tuple(
                    self._constants.setdefault((t.data, t.shape), t)
                    if t and t.is_constant and not t.readers
                    else t
                    for t in op.inputs
                )
                op.version = op.version if op.origin is not None else required_version(op)
            self._strips[search, cut] = ops
        return self._strips[search, cut]

    def _weigh(self, ops: list[Op], stretches: list[Cut]) -> Candidate:
        size = placement.greedy(self.graph, ops).size
        if self.may_plan:
            size = min(
                size, placement.offline(self.graph, ops, shares=True, is_thorough=False).size
            )
        return Candidate(
            size + _rest(self.model, ops), sum(map(multiply_accumulates, ops)), ops, stretches
        )

    def _polished(self, candidate: Candidate, enough: int) -> Candidate:
        if (
            not self.may_plan
            or candidate.arena <= enough
            or (enough and candidate.arena > 1.15 * enough)
        ):
            return candidate
        size = placement.offline(self.graph, candidate.ops, shares=True, is_thorough=True).size
        return candidate._replace(
            arena=min(candidate.arena, size + _rest(self.model, candidate.ops))
        )

    def adopt(self, candidate: Candidate) -> list[Op]:
        """Returns the ops that strips have replaced."""
        graph, kept = self.graph, set(candidate.ops)
        replaced = [op for op in graph.ops if op not in kept]
        if candidate.ops != list(graph.ops):
            for op in list(graph.ops):
                graph.remove(op)
            for op in candidate.ops:
                graph.add(op)
        return replaced


def _guess(plan: list[Cut]) -> int:
    return max(cut.peak for cut in plan) + sum(cut.lasting for cut in plan)


def _price(plan: list[Cut]) -> tuple[int, int]:
    return sum(cut.macs for cut in plan), sum(cut.lasting for cut in plan)


def _one_of_each(ops: Sequence[Op]) -> Iterable[Op]:
    return {(op.kind, op.out.dtype): op for op in ops if op.origin is None and op.outputs}.values()


def can_plan(model: Model) -> bool:
    """TFLite Micro gives every subgraph the offsets of the first."""
    return len(model.graphs) == 1


def write_plan(model: Model, shares: bool) -> bool:
    """Store an offline plan if it beats the runtime's own, and say whether it does."""
    graph = model.graphs[0]
    plan = placement.offline(graph, list(graph.ops), shares, is_thorough=True)
    is_better = plan.size < placement.greedy(graph, list(graph.ops)).size
    for tensor in graph.tensors():
        tensor.arena_offset = plan.offsets.get(tensor, -1) if is_better else -1
    model.set_metadata(MEMORY_PLAN, empty_plan() if is_better else None)
    return is_better
