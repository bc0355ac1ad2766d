"""`--min-arena` and `--max-arena`: plans by estimate, and measures where TFLite Micro is there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from tflite_post.analysis.inference import analyze
from tflite_post.errors import RequestError
from tflite_post.format import ModelBytes, read, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Model
from tflite_post.passes.memory.candidates import (
    Candidate,
    adopt,
    can_plan,
    count_macs,
    estimate,
    replanned,
)
from tflite_post.passes.state import State, model_pass
from tflite_post.request import Budget
from tflite_post.rewrite import Fidelity, Rule
from tflite_post.runtime import micro, sandbox
from tflite_post.runtime.session import has_micro

if TYPE_CHECKING:
    from tflite_post.passes.memory.planner import Planner

_NEAR = 1.01  # arenas this close count as one, and the cheaper wins
_MAX_MEASURED = 6  # candidates that fit by estimate
_NO_PLAN = f"The metadata '{MEMORY_PLAN}' was dropped: it planned other tensors."
_TRY_MICRO = "--target micro would also plan the memory, and may need less."


class ArenaReport(NamedTuple):
    """Bytes of TFLite Micro's arena, and the arithmetic that was spent on it."""

    before: int
    after: int
    before_is_measured: bool
    after_is_measured: bool
    macs_before: int
    macs_after: int

    @classmethod
    def of(cls, original: ModelBytes, result: ModelBytes) -> ArenaReport:
        before, after = (_footprint(file) for file in (original, result))
        return cls(before[0], after[0], before[1], after[1], before[2], after[2])


def _footprint(file: ModelBytes) -> tuple[int, bool, int]:
    """Its arena, whether that is measured, and its multiply-accumulates."""
    model = read(file.view)
    for graph in model.graphs:
        graph.sort()
    analyze(model)
    measured = _measured(file)
    return measured or estimate(model), measured is not None, count_macs(model.ops())


def _measured(file: ModelBytes) -> int | None:
    if not has_micro():
        return None
    with file.shared() as shared:
        return sandbox.call(micro.arena_size, shared)


def strips(state: State, chosen: Candidate, standing: Candidate) -> str:
    """ops on a large image  =>  slice -> the same ops on each strip -> concatenation

    With `--min-arena` or `--max-arena`.
    """
    kept = set(chosen.ops)
    replaced = [op for op in standing.ops if op not in kept]
    state.log.record(STRIPS_RULE.name, STRIPS_RULE.fidelity, state.model.graphs[0], replaced)
    blocks = chosen.tiled_blocks
    return " ".join(f"Ops {start} to {end - 1} now run in {n} strips." for start, end, n in blocks)


@model_pass(lambda s: not s.frozen and (s.request.budget or (s.has_plan and s.edited)))
def plan_memory(state: State) -> Iterator[str]:
    model, budget = state.model, state.request.budget
    if budget is None:
        adopt(model, candidate := replanned(model))
        yield (
            f"The metadata '{MEMORY_PLAN}' was made anew for the new graph."
            if candidate.plan
            else _NO_PLAN
        )
        return
    if state.edited:
        model.set_metadata(MEMORY_PLAN, None)
    from tflite_post.passes.memory.planner import Planner  # most runs do without it

    may_split = STRIPS_RULE.name not in state.request.disabled
    planner = Planner(model, state.target, budget.extra_macs, _may_plan(state), may_split)
    chosen, standing = _choose(planner, budget), planner.standing
    if chosen is not standing:
        adopt(model, chosen)
    if chosen.tiled_blocks:
        yield strips(state, chosen, standing)
    elif chosen.ops != standing.ops:
        yield "The ops now run in another order."
    if chosen.plan and chosen is not standing:
        yield f"The metadata '{MEMORY_PLAN}' holds a new memory plan."
    elif state.has_plan and not chosen.plan:
        yield _NO_PLAN
    yield from _hints(state)


STRIPS_RULE = Rule(strips, Fidelity.EXACT, family="strips")


def _may_plan(state: State) -> bool:
    return can_plan(state.model) and (state.target.plans_memory or state.has_plan)


def _hints(state: State) -> list[str]:
    return [_TRY_MICRO] * (can_plan(state.model) and not (_may_plan(state) or state.frozen))


def _choose(planner: Planner, budget: Budget) -> Candidate:
    """The cheapest that fits. Failing that it is the least, which no limit has a say in."""
    gauge, limit = _Gauge(planner.model, planner.standing), budget.arena
    if limit is not None and not budget.wants_least:
        for candidate in islice(planner.cheapest_first(limit - gauge.bias), _MAX_MEASURED):
            if gauge.arena(candidate) <= limit:
                return candidate
    least = planner.least(_NEAR if limit is None else 1)
    return min(planner.standing, least, key=gauge.arena)


def require_fit(state: State, report: ArenaReport) -> None:
    limit = state.request.budget and state.request.budget.arena
    if limit and report.after > limit:
        how = "measured" if report.after_is_measured else "estimated"
        failure = (
            f"the model does not fit an arena of {limit:,} bytes. "
            f"The least that it can reach is {report.after:,} bytes ({how})."
        )
        raise RequestError(" ".join([failure, *_hints(state)]))


class _Gauge:
    """Measures candidates if TFLite Micro loads the model, and else takes their estimates."""

    def __init__(self, model: Model, standing: Candidate) -> None:
        self.model, self.standing = model, standing
        self.baseline = _measured(write(model))
        self.bias = self.baseline - standing.arena if self.baseline else 0

    def arena(self, candidate: Candidate) -> float:
        if self.baseline is None or candidate is self.standing:
            return candidate.arena + self.bias
        adopt(self.model, candidate)
        file = write(self.model)
        adopt(self.model, self.standing)
        return _measured(file) or math.inf
