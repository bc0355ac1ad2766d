"""Chooses among orders, strips and plans for the first graph, by the arena that each needs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from operator import attrgetter

from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.ir import Model, Op, Tensor
from tflite_post.ops.versions import required_version
from tflite_post.passes.memory.candidates import (
    Candidate,
    as_it_stands,
    by_runtime,
    count_macs,
    with_plan,
)
from tflite_post.passes.memory.order import leanest_order
from tflite_post.passes.memory.persistent import overhead
from tflite_post.passes.memory.search import Cut, Search, Sketch
from tflite_post.passes.memory.strips import in_strips
from tflite_post.rewrite.cost import Cost
from tflite_post.targets.target import Target

_MAX_BUILT = 24  # sketches that are built in one round
_SHORTLIST = 8  # candidates of each kind that are placed quickly
_FINALISTS = 3  # candidates that are placed thoroughly
_MAX_THOROUGH_OPS = 2000  # with more, a thorough placement is too slow to help
_MACS_LEEWAY = 1.1  # a sketch overestimates the arithmetic a little
_ARENA_LEEWAY = 1.05  # a sketch may overestimate the arena too
_THOROUGH_GAIN = 1.15  # the most that a thorough placement is expected to win


class Planner:
    """Builds candidates, and leaves the model as it is."""

    def __init__(
        self, model: Model, target: Target, extra_macs: float, may_plan: bool, may_split: bool
    ) -> None:
        self.model, self.graph, self.target = model, model.graphs[0], target
        self.may_plan, self.may_split, self.standing = may_plan, may_split, as_it_stands(model)
        self.macs = count_macs(self.graph.ops)
        self.spare_macs = self.macs * extra_macs
        self.orders = [self.standing.ops]
        if (leanest := leanest_order(self.graph)) != self.standing.ops and self._is_safe(leanest):
            self.orders.append(leanest)
        self._own_tensors = set(self.graph.tensors())
        self._strips: dict[tuple[Search, Cut], list[Op]] = {}
        self._constants: dict[object, Tensor] = {}

    def _is_safe(self, order: list[Op]) -> bool:
        """Whether the ops can run in this order with no more harm than in their own."""
        graph, own = self.graph, self.graph.ops
        before = Cost(harms=self.target.graph_harms([graph]))
        graph.ops = {op: rank for rank, op in enumerate(order)}
        after, graph.ops = Cost(harms=self.target.graph_harms([graph])), own
        return not after.added_harms(before)

    def cheapest_first(self, limit: int) -> Iterator[Candidate]:
        """The candidates whose estimated arena is within `limit`."""
        for candidate in self._candidates(limit):
            is_close = limit < candidate.arena <= _THOROUGH_GAIN * limit
            placed = self._placed_thoroughly(candidate) if is_close else candidate
            if placed.arena <= limit:
                yield placed

    def least(self, leeway: float) -> Candidate:
        """The cheapest candidate within a factor of the least arena."""
        tried = [self.standing, *self._untiled]
        for search, sketches in self._sketches.items():
            likeliest = sorted(sketches, key=attrgetter("arena"))
            built = self._built((search, sketch) for sketch in likeliest)
            tried += islice(built, _SHORTLIST // len(self.orders))
        tried += map(self._placed_thoroughly, sorted(tried, key=attrgetter("arena"))[:_FINALISTS])
        limit = leeway * min(candidate.arena for candidate in tried)
        return min((c for c in tried if c.arena <= limit), key=attrgetter("price"))

    def _candidates(self, limit: int) -> Iterator[Candidate]:
        yield self.standing
        yield from self._untiled
        room = _ARENA_LEEWAY * limit - overhead(self.model, self.standing.ops)
        fitting = [
            (search, sketch)
            for search, sketches in self._sketches.items()
            for sketch in sketches
            if sketch.arena <= room
        ]
        fitting.sort(key=lambda pair: (pair[1].macs, pair[1].persistent))
        yield from self._built(fitting)

    @cached_property
    def _untiled(self) -> list[Candidate]:
        return [self._placed(ops, []) for ops in self.orders]

    @cached_property
    def _sketches(self) -> dict[Search, list[Sketch]]:
        if not self.may_split:
            return {}
        sharings = (False, True) if self.may_plan else (False,)
        searches = [Search(self.graph, ops, shares) for ops in self.orders for shares in sharings]
        most = _MACS_LEEWAY * self.spare_macs
        return {search: [s for s in search.sketches() if s.macs <= most] for search in searches}

    def _built(self, sketches: Iterable[tuple[Search, Sketch]]) -> Iterator[Candidate]:
        """The candidates from these sketches that suit the target and add little arithmetic."""
        for search, sketch in islice(sketches, _MAX_BUILT):
            ops = [op for cut in sketch.cuts for op in self._ops_of(search, cut)]
            if count_macs(ops) <= self.macs + self.spare_macs and self._suit_target(ops):
                yield self._placed(ops, sketch.tiled_blocks)

    def _suit_target(self, ops: Sequence[Op]) -> bool:
        new = {(op.kind, op.out.dtype): op for op in ops if op.origin is None and op.outputs}
        if not all(map(self.target.supports, new.values())):
            return False
        added, replaced = set(ops) - self.graph.ops.keys(), self.graph.ops.keys() - ops
        # An op that a device handles badly is no worse there for running in strips.
        return all(
            {device.limit(op) for op in added} <= {None, *map(device.limit, replaced)}
            for device in self.target.devices
        )

    def _ops_of(self, search: Search, cut: Cut) -> Sequence[Op]:
        if cut.strips == 1:
            return search.ops[cut.start : cut.stop]
        if (search, cut) not in self._strips:
            self._strips[search, cut] = self._tiled(search, cut)
        return self._strips[search, cut]

    def _tiled(self, search: Search, cut: Cut) -> list[Op]:
        layers = [layer for layer in search.layers[cut.start : cut.stop] if layer]
        ops = in_strips(layers, search.results(cut), cut.strips, slice_first=search.shares)
        for op in ops:
            op.inputs = [tensor and self._shared(tensor) for tensor in op.inputs]
            if op.origin is None:
                op.version = required_version(op)
        declare_new_shapes(ops)
        return ops

    def _shared(self, tensor: Tensor) -> Tensor:
        """Each tensor costs a record in the arena, so equal new constants become one."""
        if not tensor.is_constant or tensor in self._own_tensors:
            return tensor
        return self._constants.setdefault((tensor.data, tensor.shape), tensor)

    def _placed(self, ops: list[Op], tiled_blocks: list[Cut]) -> Candidate:
        blocks = [(cut.start, cut.stop, cut.strips) for cut in tiled_blocks]
        candidate = by_runtime(self.model, ops, {})._replace(tiled_blocks=blocks)
        if not self.may_plan:
            return candidate
        return with_plan(self.model, candidate, shares=True, is_thorough=False)

    def _placed_thoroughly(self, candidate: Candidate) -> Candidate:
        if not self.may_plan or len(candidate.ops) > _MAX_THOROUGH_OPS:
            return candidate
        return with_plan(self.model, candidate, shares=True, is_thorough=True)
