"""Runs two graphs side by side, and compares every tensor that both have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from tflite_post.errors import UsageError
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Array, Graph, Tensor
from tflite_post.ops.effects import touches_state
from tflite_post.ops.kinds import CONVOLUTIONS, POOLS, RANDOM
from tflite_post.runtime.sandbox import Cause, RunError
from tflite_post.runtime.session import Kernels, has_micro
from tflite_post.validate.inputs.lookups import changed_lookups
from tflite_post.validate.inputs.samples import Feeds
from tflite_post.validate.inputs.trials import MAX_BYTES, Trials
from tflite_post.validate.measure import Top1, convert, is_informative, measure
from tflite_post.validate.pairing.regions import cone
from tflite_post.validate.running.isolated import run_regions
from tflite_post.validate.running.other_kernels import try_default_delegate, try_micro
from tflite_post.validate.running.runner import Entry, Runner
from tflite_post.validate.verdict import Check, Gap


class Divergence(NamedTuple):
    """A tensor that differs in a whole run, though all that it is computed from was equal."""

    gap: Gap
    callees: list[Graph]  # of the result; a changed region in one of them may yet explain it


class SideBySide:
    def __init__(
        self,
        original: Entry,
        result: Entry,
        trials: Trials,
        outcome: Check,
        device_kernels: Sequence[Kernels] = (),
    ) -> None:
        self.device_kernels = device_kernels
        self.original, self.result, self.trials, self.outcome = original, result, trials, outcome
        self.differences, self.counterparts = trials.differences, trials.pair.counterparts
        self.output_gaps: dict[Tensor, Gap] = {}
        self.divergences: dict[Tensor, Divergence] = {}  # that no region of this graph explains
        self.unrepeatable: str | None = None  # a tensor that differs between runs of the original
        self.top1: dict[Tensor, Top1] = {}
        self.refusal: RunError | None = None  # why the original does not run
        self.runs: list[Feeds] = []  # the inputs on which both models ran
        self.is_resized = self.tried_other_kernels = False
        self.is_singular = False  # the present inputs are meant to provoke a NaN
        self.compared: set[Tensor] = set()
        self.history: list[Feeds] = []  # the inputs that led to the present state

    def run(self) -> Kernels | None:
        """Run the trials on the first set of kernels that runs the original, and return that."""
        written = sum(tensor.nbytes for op in self.original.graph.ops for tensor in op.outputs)
        has_plan = any(e.model.get_metadata(MEMORY_PLAN) for e in (self.original, self.result))
        last = [Kernels.OWN] if self.original.needs_own_kernels else [Kernels.MICRO] * has_micro()
        for kernels in (Kernels.BUILTIN, Kernels.DEFAULT, *last):
            hides_tensors = kernels is Kernels.DEFAULT or (kernels is Kernels.MICRO and has_plan)
            keep_all = written < MAX_BYTES and not hides_tensors
            self.a = self.original.start(kernels, keep_all)
            self.b = self.result.start(kernels, keep_all)
            self._run_trials()
            if self.runs or self.outcome.faults:
                return kernels
            if self.was_refused_for(Cause.TIMEOUT):
                break
        return None

    def run_resized(self, usual: SideBySide, feeds: Feeds) -> None:
        """One run at another size, on the kernels that `usual` found. The original may refuse."""
        self.a, self.b = (type(w)(w.entry, w.kernels, w.keep_all) for w in (usual.a, usual.b))
        self.tried_other_kernels = self.is_resized = True
        with suppress(RunError):
            self._step(feeds)

    def was_refused_for(self, cause: Cause) -> bool:
        return self.refusal is not None and self.refusal.cause is cause

    def try_loading(self) -> None:
        """If the original loads, the result must load too, even though neither could be run."""
        try:
            self.result.load()
        except RunError as error:
            # Behind a computed shape, LiteRT finds that it cannot do an op only when it runs.
            known = {op.kind for op in self.original.model.ops()}
            needed = {op.kind for op in self.result.model.ops() if op.is_custom}
            lacks_kernel = error.cause is Cause.NO_KERNEL and needed <= known
            if lacks_kernel or (self.refusal and self.refusal.key == error.key):
                return
            with suppress(RunError):
                self.original.load()
                self._only_the_first_runs(Kernels.BUILTIN, error)

    def summary(self, kernels: Kernels) -> str:
        """What follows "The model" in the report."""
        times = "once" if len(self.runs) == 1 else f"{len(self.runs)} times"
        inputs = "your samples" if self.trials.samples else "seeded inputs"
        if self.trials.is_dynamic:
            sizes = len({tuple(value.shape for value in feeds.values()) for feeds in self.runs})
            inputs += " of one size" if sizes == 1 else f" of {sizes} sizes"
        ends = {region.b for region in self.differences.regions if region.gaps}
        compared = f"{len(self.compared | ends)} tensors" if self.a.keep_all else "the outputs"
        return f"ran {times} on {kernels.value} with {inputs}, and {compared} were compared."

    def _run_trials(self) -> None:
        self.history, self.is_singular, self.completed = [], False, 0
        for _, steps in self.trials:
            if not self._run_trial(steps):
                return
            could_run_more = self.a.keep_all and not self.differences.are_all_run
            if self.trials.are_enough(self.completed) and not could_run_more:
                break
        self.is_singular = True
        for _, steps in self.trials.singular() if self.runs else ():
            if not self._run_trial(steps):
                return

    def _run_trial(self, steps: Iterable[Feeds]) -> bool:
        """Returns whether a trial with other inputs could show more."""
        try:
            for feeds in steps:
                self._step(feeds)
                if self.outcome.faults:
                    return False
        except RunError as error:
            if self.trials.samples and self.runs:
                raise UsageError(f"the original cannot run a sample of --data: {error}") from None
            self.refusal, self.history = self.refusal or copy(error), []
            self.b.reset()
            return error.cause in (Cause.REFUSED, Cause.NO_INPUT) and not self.outcome.faults
        self.completed += 1
        return True

    def _step(self, feeds: Feeds) -> None:
        self.a.run(feeds)
        self.history = [*self.history, feeds] if self.trials.steps > 1 else [feeds]
        theirs = {tensor: self._input_for(tensor) for tensor in self.result.graph.inputs}
        try:
            self.b.run(theirs)
        except RunError as error:
            if error.cause is not Cause.NOT_LOADED and self._was_too_small():
                raise
            self._only_the_first_runs(self.b.kernels, error)
            if self.a.keep_all:  # to find the region that is to blame
                run_regions(self.differences, self.original.engine, self.a.get)
            return
        self.runs.append(feeds)
        is_builtin = type(self.b) is Runner and self.b.kernels is Kernels.BUILTIN
        if is_builtin and not (self.tried_other_kernels or self._was_too_small()):
            self.tried_other_kernels = True
            try_default_delegate(self.a, self.b, self.outcome)
            if Kernels.MICRO in self.device_kernels and self.b.number == 0 and has_micro():
                try_micro(self.b, self.differences, self.outcome)
        self._compare_outputs()
        if self.a.keep_all:
            self._compare_inside()
        self._notice_randomness()

    def _was_too_small(self) -> bool:
        """Whether a size that we chose shrank an image to nothing, so that the run is void."""
        if not self.is_resized and (not self.trials.is_dynamic or self.trials.samples):
            return False
        windows = (op for op in self.original.graph.ops if op.kind in CONVOLUTIONS | POOLS)
        images = (self.a.get(t, borrow=True) for op in windows for t in op.outputs)
        return any(image is not None and not image.size for image in images)

    def _only_the_first_runs(self, kernels: Kernels, error: RunError) -> None:
        self.outcome.faults.append(f"Only the first model runs on {kernels.value}: {error}")

    def _input_for(self, tensor: Tensor) -> Array:
        counterpart = self.counterparts.get(tensor)
        if counterpart is None or (value := self.a.get(counterpart)) is None:
            raise RunError(f"it does not show its tensor '{tensor.name}'")
        return convert(value, counterpart, tensor)

    def _both(self, tensors: Iterable[Tensor]) -> Iterator[tuple[Tensor, Array, Tensor, Array]]:
        """Each tensor of the result that has a counterpart, with the two values."""
        for tensor in tensors:
            if counterpart := self.counterparts.get(tensor):
                ours = self.a.get(counterpart, borrow=True)
                theirs = self.b.get(tensor, borrow=True)
                if ours is not None and theirs is not None:
                    self.compared.add(tensor)
                    yield counterpart, ours, tensor, theirs

    def _compare_outputs(self) -> None:
        for counterpart, ours, tensor, theirs in self._both(self.result.graph.outputs):
            gap = measure(counterpart, ours, tensor, theirs)
            if gap.error >= self.output_gaps.get(tensor, gap).error:
                self.output_gaps[tensor] = gap
            are_scores = ours.size and ours.dtype.kind in "fiu" and ours.shape[-1:] > (1,)
            if self.trials.samples and are_scores and ours.shape == theirs.shape:
                self.top1.setdefault(tensor, Top1()).add(counterpart, ours, theirs)

    def _compare_inside(self) -> None:
        """Regions need no run of their own while all is identical."""
        equal, gaps = self._first_differences()
        if gaps or not self.differences.are_all_run:
            values, engine = (self.a.get, self.b.get), self.original.engine
            run_regions(self.differences, engine, *values, is_singular=self.is_singular)
        for tensor, gap in gaps.items():
            if tensor not in self.divergences:
                self._explain(tensor, gap, equal)

    def _first_differences(self) -> tuple[set[Tensor], dict[Tensor, Gap]]:
        """The tensors that are equal, and the first that differs along each path."""
        graph = self.result.graph
        ends = {(region.a, region.b): region for region in self.differences.regions}
        equal, downstream = set[Tensor](), set[Tensor]()
        gaps: dict[Tensor, Gap] = {}
        for reads, writes in (([], graph.inputs), *((op.operands, op.outputs) for op in graph.ops)):
            if not downstream.isdisjoint(reads):
                downstream.update(writes)
                continue
            for counterpart, ours, tensor, theirs in self._both(writes):
                if (gap := measure(counterpart, ours, tensor, theirs)).error:
                    gaps[tensor] = gap
                    downstream.add(tensor)
                    continue
                equal.add(tensor)
                if (region := ends.get((counterpart, tensor))) and is_informative(ours):
                    # A table needs its sweep, though the rows that were looked up are equal.
                    region.was_run |= not changed_lookups(region)
        return equal, gaps

    def _explain(self, tensor: Tensor, gap: Gap, equal: set[Tensor]) -> None:
        """Only a region that the tensor is computed from can account for its difference."""
        model, graph = self.result.model, self.result.graph
        ops = cone([tensor], equal)
        causes = self.differences.upstream([tensor], equal)
        callees = model.reachable([callee for op in ops for callee in op.options.graphs])
        if any(map(touches_state, (*ops, *(op for callee in callees for op in callee.ops)))):
            # State carries a difference from earlier steps, and from other graphs.
            writers = (op for op in graph.ops if touches_state(op) or op.options.graphs)
            causes += self.differences.upstream(t for op in writers for t in op.operands)
            callees = [other for other in model.graphs if other is not graph]
        if any(region.differs or region.has_exemptions for region in causes):
            return
        if self.unrepeatable == gap.tensor or not self._repeats(self.counterparts[tensor]):
            self.unrepeatable = self.unrepeatable or gap.tensor
        else:
            self.divergences[tensor] = Divergence(gap, callees)

    def _notice_randomness(self) -> None:
        """The search for differences stops at a rounding error, and may miss a random op."""
        drawn = (t for op in self.result.graph.ops if op.kind in RANDOM for t in op.outputs)
        for counterpart, ours, tensor, theirs in self._both(drawn):
            if (gap := measure(counterpart, ours, tensor, theirs)).error:
                self.unrepeatable = self.unrepeatable or gap.tensor

    def _repeats(self, tensor: Tensor) -> bool:
        if tensor.producer and tensor.producer.kind in RANDOM:
            return False
        again = type(self.a)(self.original, self.a.kernels, keep_all=True)
        for feeds in self.history:
            again.run(feeds)
        first, second = self.a.get(tensor), again.get(tensor)
        if first is None or second is None:
            return False
        return not measure(tensor, first, tensor, second).error
