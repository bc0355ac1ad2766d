"""`--min-arena` and `--max-arena`: plans by estimate, and measures where TFLite Micro is there."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_post.analysis.cost import multiply_accumulates
from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.analysis.targets import Target
from tflite_post.errors import RequestError
from tflite_post.format import Image, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Model
from tflite_post.memory.planner import Budget, Planner, can_plan, estimate, write_plan
from tflite_post.report.optimization import ArenaReport
from tflite_post.rewrite import Fidelity
from tflite_post.rewrite.driver import Log
from tflite_post.runtime import micro, sandbox
from tflite_post.runtime.session import has_micro

_DOUBT = 0.005  # of an estimate that starts from a measurement; 4 times as much without one


def _measured(image: Image) -> int | None:
    if not has_micro():
        return None
    with image.shared() as file:
        return sandbox.call(micro.arena_size, file)


class Arena:
    def __init__(self, model: Model, original: Image, budget: Budget) -> None:
        self.model, self.original, self.budget = model, original, budget
        self.estimate_before, self.macs_before = estimate(model), self._macs()
        self.had_plan = model.get_metadata(MEMORY_PLAN) is not None

    def _macs(self) -> int:
        return sum(map(multiply_accumulates, self.model.ops()))

    def shrink(self, target: Target, log: Log, may_reorder: bool) -> Iterator[str]:
        model, budget, graph = self.model, self.budget, self.model.graphs[0]
        declare_new_shapes(graph)
        if budget.arena is not None:
            model.set_metadata(MEMORY_PLAN, None)
            measured = _measured(write(model))
            bias = 0 if measured is None else measured - estimate(model)
            fits = measured is not None and measured <= budget.arena
            doubt = 0 if fits else round(budget.arena * _DOUBT * (4 if measured is None else 1))
            budget = budget._replace(arena=max(budget.arena - bias - doubt, 1))
        planner = Planner(model, target, may_plan=target.name == "micro" or self.had_plan)
        chosen = planner.choose(budget, may_reorder)
        if replaced := planner.adopt(chosen):
            # Float kernels may pick another order of summing for another size.
            is_float = any(op.out.dtype.is_float for op in replaced)
            log.record("strips", Fidelity.ROUNDING if is_float else Fidelity.EXACT, graph, replaced)
            counts = ", ".join(
                f"{cut.stop - cut.start} ops in {cut.strips}" for cut in chosen.stretches
            )
            yield f"These stretches now run in strips: {counts}."
        declare_new_shapes(graph)
        if planner.may_plan and write_plan(model, shares=True):
            graph.edits += 1
            yield f"The metadata '{MEMORY_PLAN}' holds a new memory plan."
        elif not planner.may_plan:
            model.set_metadata(MEMORY_PLAN, None)
            yield from ["--target micro would also plan the memory, and may need less."] * can_plan(
                model
            )

    def report(self, result: Image) -> ArenaReport:
        """Raises RequestError if the result does not fit."""
        before, after = _measured(self.original), _measured(result)
        report = ArenaReport(
            before or self.estimate_before,
            after or estimate(self.model),
            before is not None,
            after is not None,
            self.macs_before,
            self._macs(),
        )
        if self.budget.arena is not None and report.after > self.budget.arena:
            how = "measured" if report.after_is_measured else "estimated"
            raise RequestError(
                f"the model does not fit an arena of {self.budget.arena:,} bytes. "
                f"The least that it can reach is {report.after:,} bytes ({how})."
            )
        return report


def replan(model: Model) -> Iterator[str]:
    """For an edited model that came with a memory plan. Its kernels may be a vendor's own, so
    no tensor shares bytes with another that is in use.
    """
    if can_plan(model) and write_plan(model, shares=False):
        yield f"The metadata '{MEMORY_PLAN}' was made anew for the new graph."
    else:
        model.set_metadata(MEMORY_PLAN, None)
        yield f"The metadata '{MEMORY_PLAN}' was dropped: it planned other tensors."
