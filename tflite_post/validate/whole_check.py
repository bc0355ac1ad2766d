"""Runs two graphs side by side, and compares every tensor that both have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from tflite_post.analysis.kinds import RANDOM
from tflite_post.errors import UsageError
from tflite_post.ir import Array, Tensor
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Kernels, has_micro
from tflite_post.validate.measure import convert, is_informative, measure
from tflite_post.validate.noise import MOST_BYTES
from tflite_post.validate.stretches import run_stretches
from tflite_post.validate.trials import Feeds, Trials
from tflite_post.validate.verdict import Check, Gap
from tflite_post.validate.whole import Subject, Whole

_TOO_SLOW = "did not finish in time"
_NO_OTHER_INPUT_HELPS = ("custom op", "Select TensorFlow op", "on its own", "crashed", _TOO_SLOW)


class WholeCheck:
    def __init__(self, original: Subject, result: Subject, trials: Trials, outcome: Check) -> None:
        self.original, self.result, self.trials, self.outcome = original, result, trials, outcome
        self.differences, self.twins = trials.differences, trials.pair.twins
        self.output_gaps: dict[Tensor, Gap] = {}
        self.unexplained: Gap | None = None  # the first difference that no stretch accounts for
        self.unrepeatable: str | None = None  # a tensor that the original gives anew each time
        self.agreements: list[float] = []
        self.refusal = ""  # why the original does not run
        self.runs = 0

    def run(self) -> Kernels | None:
        """On the first set of kernels that runs the original."""
        written = sum(tensor.nbytes for op in self.original.graph.ops for tensor in op.outputs)
        for kernels in self._kernel_sets():
            keep_all = kernels is not Kernels.DEFAULT and written < MOST_BYTES
            self.a, self.b = (
                side.start(kernels, keep_all) for side in (self.original, self.result)
            )
            self._run_trials()
            if self.runs or self.outcome.faults:
                return kernels
            if _TOO_SLOW in self.refusal:
                break
        return None

    def _kernel_sets(self) -> Iterator[Kernels]:
        yield from (Kernels.BUILTIN, Kernels.DEFAULT)
        if self.original.needs_own_kernels:
            yield Kernels.OWN
        elif has_micro():
            yield Kernels.MICRO

    def _run_trials(self) -> None:
        done = 0
        self.history: list[Feeds] = []  # what has made the present state
        for _, steps in self.trials:
            try:
                for feeds in steps:
                    self._step(feeds)
                    if self.outcome.faults:
                        return
            except RunError as error:
                if self.trials.samples and self.runs:
                    raise UsageError(
                        f"the original cannot run a sample of --data: {error}"
                    ) from None
                self.refusal = self.refusal or str(error)
                self.b.reset()
                self.history = []
                if any(sign in str(error) for sign in _NO_OTHER_INPUT_HELPS):
                    return
            else:
                done += 1
                if done >= self.trials.wanted and (
                    self.differences.are_all_run or not self.a.keep_all
                ):
                    return

    def _step(self, feeds: Feeds) -> None:
        self.a.run(feeds)
        self.history = [*self.history, feeds] if self.trials.steps > 1 else [feeds]
        theirs = {tensor: self._input_for(tensor) for tensor in self.result.graph.inputs}
        try:
            self.b.run(theirs)
        except RunError as error:
            self.outcome.faults.append(
                f"Only the first model runs on {self.b.kernels.value}: {error}"
            )
            return
        self.runs += 1
        if self.runs == 1 and type(self.b) is Whole and self.b.kernels is Kernels.BUILTIN:
            self._try_default_delegate(feeds, theirs)
        self._compare_outputs()
        if self.a.keep_all:
            self._compare_inside()

    def _input_for(self, tensor: Tensor) -> Array:
        twin = self.twins.get(tensor)
        if twin is None or (value := self.a.get(twin)) is None:
            raise RunError(f"it does not show its tensor '{tensor.name}'")
        return convert(value, twin, tensor)

    def _try_default_delegate(self, ours: Feeds, theirs: Feeds) -> None:
        try:
            self.result.start(Kernels.DEFAULT).run(theirs)
        except RunError as error:
            with suppress(RunError):
                self.original.start(Kernels.DEFAULT).run(ours)
                self.outcome.faults.append(
                    f"Only the first model runs on {Kernels.DEFAULT.value}: {error}"
                )
        else:
            self.outcome.checked.append("The result also runs with the default delegate.")

    def _both(self, tensors: Iterable[Tensor]) -> Iterator[tuple[Tensor, Array, Tensor, Array]]:
        """Each tensor of the result that has a twin, with the two values."""
        for tensor in tensors:
            if twin := self.twins.get(tensor):
                ours, theirs = self.a.get(twin, borrow=True), self.b.get(tensor, borrow=True)
                if ours is not None and theirs is not None:
                    yield twin, ours, tensor, theirs

    def _compare_outputs(self) -> None:
        for twin, ours, tensor, theirs in self._both(self.result.graph.outputs):
            gap = measure(twin, ours, tensor, theirs)
            self.output_gaps[tensor] = gap.worst(self.output_gaps.get(tensor))
            are_scores = ours.size and ours.dtype.kind in "fiu" and ours.shape[-1:] > (1,)
            if self.trials.samples and are_scores and ours.shape == theirs.shape:
                self.agreements.append(float(np.mean(ours.argmax(-1) == theirs.argmax(-1))))

    def _compare_inside(self) -> None:
        """Stretches need no run of their own while all is identical."""
        graph, stretches = self.result.graph, self.differences.stretches
        ends = {(stretch.a, stretch.b): stretch for stretch in stretches}
        difference = None
        for twin, ours, tensor, theirs in self._both(
            (*graph.inputs, *(t for op in graph.ops for t in op.outputs))
        ):
            if (gap := measure(twin, ours, tensor, theirs)).error:
                difference = twin, gap
                break
            if (twin, tensor) in ends and is_informative(ours):
                ends[twin, tensor].was_run = True
        if difference or not self.differences.are_all_run:
            run_stretches(self.differences, self.original.engine, self.a.get, self.b.get)
        is_explained = any(stretch.gap and stretch.gap.error for stretch in stretches)
        if difference and not (is_explained or self.unexplained or self.unrepeatable):
            if self._repeats(difference[0]):
                self.unexplained = difference[1]
            else:
                self.unrepeatable = difference[1].tensor

    def _repeats(self, tensor: Tensor) -> bool:
        if tensor.producer and tensor.producer.kind in RANDOM:
            return False
        again = type(self.a)(self.original, self.a.kernels, keep_all=True)
        for feeds in self.history:
            again.run(feeds)
        first, second = self.a.get(tensor), again.get(tensor)
        return (
            first is not None
            and second is not None
            and not measure(tensor, first, tensor, second).error
        )
