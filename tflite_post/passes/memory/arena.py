"""`--min-arena` and `--max-arena`: plans by estimate, and measures where TFLite Micro is there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.errors import RequestError
from tflite_post.format import ModelBytes, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Model
from tflite_post.passes.memory.budget import Budget
from tflite_post.passes.memory.planner import (
    Candidate,
    Planner,
    adopt,
    can_plan,
    count_macs,
    estimate,
    replanned,
)
from tflite_post.report.optimization import ArenaReport
from tflite_post.rewrite import Fidelity
from tflite_post.rewrite.engine import Log
from tflite_post.runtime import micro, sandbox
from tflite_post.runtime.session import has_micro
from tflite_post.targets.target import Target

_NEAR = 1.01  # arenas this close count as one, and the cheaper wins
_MAX_MEASURED = 6  # candidates that fit by estimate
_NO_PLAN = f"The metadata '{MEMORY_PLAN}' was dropped: it planned other tensors."
_TRY_MICRO = "--target micro would also plan the memory, and may need less."


def _measured(image: ModelBytes) -> int | None:
    if not has_micro():
        return None
    with image.shared() as file:
        return sandbox.call(micro.arena_size, file)


class Arena:
    def __init__(self, model: Model, original: ModelBytes, budget: Budget | None) -> None:
        self.model, self.original, self.budget = model, original, budget
        self.estimate_before, self.macs_before = estimate(model), count_macs(model.ops())
        self.had_plan = model.get_metadata(MEMORY_PLAN) is not None
        self.hints: list[str] = []

    def plan(self, target: Target, log: Log) -> Iterator[str]:
        """Yields notes for the user."""
        if self.budget:
            yield from self._shrink(self.budget, target, log)
        elif self.model.edits:
            yield from _replan(self.model)

    def _shrink(self, budget: Budget, target: Target, log: Log) -> Iterator[str]:
        model, graph = self.model, self.model.graphs[0]
        declare_new_shapes(graph.ops)
        if model.edits:
            model.set_metadata(MEMORY_PLAN, None)
        may_plan = can_plan(model) and (target.name == "micro" or self.had_plan)
        self.hints = [_TRY_MICRO] if can_plan(model) and not may_plan else []
        planner = Planner(model, target, budget.extra_macs, may_plan)
        chosen, standing = self._choose(planner, budget), planner.standing
        if chosen is not standing:
            adopt(model, chosen)
            graph.edits += 1

        if chosen.tiled_blocks:
            kept = set(chosen.ops)
            log.record("strips", Fidelity.EXACT, graph, [o for o in standing.ops if o not in kept])
            counts = (f"{cut.stop - cut.start} ops in {cut.strips}" for cut in chosen.tiled_blocks)
            yield f"These stretches now run in strips: {', '.join(counts)}."
        elif chosen.ops != standing.ops:
            yield "The ops now run in another order."
        if chosen.plan and chosen is not standing:
            yield f"The metadata '{MEMORY_PLAN}' holds a new memory plan."
        elif self.had_plan and not chosen.plan:
            yield _NO_PLAN
        yield from self.hints

    def _choose(self, planner: Planner, budget: Budget) -> Candidate:
        """The cheapest that fits. Failing that it is the least, which no limit has a say in."""
        gauge, limit = _Gauge(self.model, planner.standing), budget.arena
        if limit is not None and not budget.wants_least:
            for candidate in islice(planner.cheapest_first(limit - gauge.bias), _MAX_MEASURED):
                if gauge.arena(candidate) <= limit:
                    return candidate
        least = planner.least(_NEAR if limit is None else 1)
        return min(planner.standing, least, key=gauge.arena)

    def report(self, result: ModelBytes) -> ArenaReport | None:
        if self.budget is None:
            return None
        before, after = _measured(self.original), _measured(result)
        return ArenaReport(
            before or self.estimate_before,
            after or estimate(self.model),
            before is not None,
            after is not None,
            self.macs_before,
            count_macs(self.model.ops()),
        )

    def require_fit(self, report: ArenaReport) -> None:
        if self.budget and self.budget.arena is not None and report.after > self.budget.arena:
            how = "measured" if report.after_is_measured else "estimated"
            failure = (
                f"the model does not fit an arena of {self.budget.arena:,} bytes. "
                f"The least that it can reach is {report.after:,} bytes ({how})."
            )
            raise RequestError(" ".join([failure, *self.hints]))


class _Gauge:
    """Measures candidates if TFLite Micro loads the model, and else takes their estimates."""

    def __init__(self, model: Model, standing: Candidate) -> None:
        self.model, self.standing = model, standing
        self.baseline = _measured(write(model))
        self.bias = self.baseline - standing.arena if self.baseline else 0

    def arena(self, candidate: Candidate) -> float:
        if self.baseline is None or candidate is self.standing:
            return candidate.arena + self.bias
        graph = self.model.graphs[0]
        edits = graph.edits
        adopt(self.model, candidate)
        image = write(self.model)
        adopt(self.model, self.standing)
        graph.edits = edits
        return _measured(image) or math.inf


def _replan(model: Model) -> Iterator[str]:
    adopt(model, candidate := replanned(model))
    if candidate.plan:
        yield f"The metadata '{MEMORY_PLAN}' was made anew for the new graph."
    else:
        yield _NO_PLAN
