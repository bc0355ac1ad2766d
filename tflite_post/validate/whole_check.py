"""Runs two graphs side by side, and compares every tensor that both have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from tflite_post.analysis.kinds import CONVOLUTIONS, POOLS, RANDOM
from tflite_post.errors import UsageError
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Array, Shape, Tensor
from tflite_post.runtime.pieces import FAILED_OP
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Kernels, has_micro
from tflite_post.validate.differences import Stretch
from tflite_post.validate.measure import convert, is_finite, is_informative, measure
from tflite_post.validate.noise import MOST_BYTES
from tflite_post.validate.other_kernels import try_default_delegate, try_micro
from tflite_post.validate.stretches import run_stretches
from tflite_post.validate.trials import Feeds, Trials
from tflite_post.validate.verdict import Check, Gap
from tflite_post.validate.whole import Subject, Whole

_TOO_SLOW = "did not finish in time"
_NO_KERNEL = ("custom op", "Select TensorFlow op")
_NO_OTHER_INPUT_HELPS = (*_NO_KERNEL, "on its own", "crashed", _TOO_SLOW)


class WholeCheck:
    def __init__(
        self, original: Subject, result: Subject, trials: Trials, outcome: Check, is_for_micro: bool
    ) -> None:
        self.is_for_micro = is_for_micro
        self.original, self.result, self.trials, self.outcome = original, result, trials, outcome
        self.differences, self.twins = trials.differences, trials.pair.twins
        self.output_gaps: dict[Tensor, Gap] = {}
        self.unexplained: Gap | None = None  # the first difference that no stretch accounts for
        self.unrepeatable: str | None = None  # a tensor that the original gives anew each time
        self.agreements: list[float] = []
        self.refusal = ""  # why the original does not run
        self.runs = 0
        self.was_delegated = False
        self.sizes: set[tuple[Shape, ...]] = set()  # of the inputs, in each run
        self.compared: set[Tensor] = set()
        self.history: list[Feeds] = []  # what has made the present state

    def run(self) -> Kernels | None:
        """On the first set of kernels that runs the original."""
        written = sum(tensor.nbytes for op in self.original.graph.ops for tensor in op.outputs)
        for kernels in self._kernel_sets():
            keep_all = written < MOST_BYTES and self._can_keep_all(kernels)
            self.a, self.b = (
                side.start(kernels, keep_all) for side in (self.original, self.result)
            )
            self._run_trials()
            if self.runs or self.outcome.faults:
                return kernels
            if _TOO_SLOW in self.refusal:
                break
        return None

    def _can_keep_all(self, kernels: Kernels) -> bool:
        if kernels is Kernels.MICRO:
            return not any(s.model.get_metadata(MEMORY_PLAN) for s in (self.original, self.result))
        return kernels is not Kernels.DEFAULT

    def try_loading(self) -> None:
        """The original may run only at its own input shapes, and the result at none."""
        try:
            self.result.load()
        except RunError as error:
            # Behind a computed shape, LiteRT finds that it cannot do an op only when it runs.
            ours, theirs = (
                {op.kind for op in side.model.ops() if op.is_custom}
                for side in (self.original, self.result)
            )
            lacks_kernel = theirs <= ours and any(sign in str(error) for sign in _NO_KERNEL)
            if lacks_kernel or FAILED_OP.sub("", str(error)) == FAILED_OP.sub("", self.refusal):
                return
            with suppress(RunError):
                self.original.load()
                self._only_the_first_runs(Kernels.BUILTIN, error)

    def summary(self, kernels: Kernels) -> str:
        """What follows "The model" in the report."""
        times = "once" if self.runs == 1 else f"{self.runs} times"
        inputs = "your samples" if self.trials.samples else "seeded inputs"
        if self.trials.is_dynamic:
            inputs += " of one size" if len(self.sizes) == 1 else f" of {len(self.sizes)} sizes"
        ends = {stretch.b for stretch in self.differences.stretches if stretch.gaps}
        compared = f"{len(self.compared | ends)} tensors" if self.a.keep_all else "the outputs"
        return f"ran {times} on {kernels.value} with {inputs}, and {compared} were compared."

    def _kernel_sets(self) -> Iterator[Kernels]:
        yield from (Kernels.BUILTIN, Kernels.DEFAULT)
        if self.original.needs_own_kernels:
            yield Kernels.OWN
        elif has_micro():
            yield Kernels.MICRO

    def _run_trials(self) -> None:
        done = 0
        self.history = []
        for _, steps in self.trials:
            try:
                for feeds in steps:
                    self._step(feeds)
                    if self.outcome.faults:
                        return
            except RunError as error:
                self._note_refusal(error)
                if any(sign in str(error) for sign in _NO_OTHER_INPUT_HELPS):
                    return
                continue
            done += 1
            could_run_more = self.a.keep_all and not self.differences.are_all_run
            if done >= self.trials.wanted and not could_run_more:
                return

    def _note_refusal(self, error: RunError) -> None:
        if self.trials.samples and self.runs:
            raise UsageError(f"the original cannot run a sample of --data: {error}") from None
        self.refusal = self.refusal or str(error)
        self.b.reset()
        self.history = []

    def _step(self, feeds: Feeds) -> None:
        self.a.run(feeds)
        self.history = [*self.history, feeds] if self.trials.steps > 1 else [feeds]
        theirs = {tensor: self._input_for(tensor) for tensor in self.result.graph.inputs}
        try:
            self.b.run(theirs)
        except RunError as error:
            if self._was_too_small():
                raise
            self._only_the_first_runs(self.b.kernels, error)
            if self.a.keep_all:  # to find the stretch that is to blame
                run_stretches(self.differences, self.original.engine, self.a.get)
            return
        self.runs += 1
        self.sizes.add(tuple(value.shape for value in feeds.values()))
        is_builtin = type(self.b) is Whole and self.b.kernels is Kernels.BUILTIN
        if is_builtin and not (self.was_delegated or self._was_too_small()):
            self.was_delegated = True
            try_default_delegate(self.a, self.b, self.outcome)
            if self.is_for_micro and self.b.number == 0 and has_micro():
                try_micro(self.b, self.outcome)
        self._compare_outputs()
        if self.a.keep_all:
            self._compare_inside()
        self._notice_randomness()

    def _was_too_small(self) -> bool:
        """A size of our own choosing that leaves nothing of an image says nothing of the result."""
        if not self.trials.is_dynamic or self.trials.samples:
            return False
        windows = (op for op in self.original.graph.ops if op.kind in CONVOLUTIONS | POOLS)
        images = (self.a.get(t, borrow=True) for op in windows for t in op.outputs)
        return any(image is not None and not image.size for image in images)

    def _only_the_first_runs(self, kernels: Kernels, error: RunError) -> None:
        self.outcome.faults.append(f"Only the first model runs on {kernels.value}: {error}")

    def _input_for(self, tensor: Tensor) -> Array:
        twin = self.twins.get(tensor)
        if twin is None or (value := self.a.get(twin)) is None:
            raise RunError(f"it does not show its tensor '{tensor.name}'")
        return convert(value, twin, tensor)

    def _both(self, tensors: Iterable[Tensor]) -> Iterator[tuple[Tensor, Array, Tensor, Array]]:
        """Each tensor of the result that has a twin, with the two values."""
        for tensor in tensors:
            if twin := self.twins.get(tensor):
                ours, theirs = self.a.get(twin, borrow=True), self.b.get(tensor, borrow=True)
                if ours is not None and theirs is not None:
                    self.compared.add(tensor)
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
        written = (tensor for op in graph.ops for tensor in op.outputs)
        first, gap = self._first_difference((*graph.inputs, *written), ends)
        if gap or not self.differences.are_all_run:
            run_stretches(self.differences, self.original.engine, self.a.get, self.b.get)
        if not (first and gap) or self.unexplained or self.unrepeatable:
            return
        if any(stretch.differs for stretch in stretches):
            return
        if not self._repeats(first):
            self.unrepeatable = gap.tensor
        elif not any(self._may_differ(stretch) for stretch in stretches if stretch.a is first):
            self.unexplained = gap

    def _first_difference(
        self, tensors: Iterable[Tensor], ends: Mapping[tuple[Tensor, Tensor], Stretch]
    ) -> tuple[Tensor, Gap] | tuple[None, None]:
        """The stretches that end before it have shown themselves to be identical."""
        for twin, ours, tensor, theirs in self._both(tensors):
            if (gap := measure(twin, ours, tensor, theirs)).error:
                return twin, gap
            if (twin, tensor) in ends and is_informative(ours):
                ends[twin, tensor].was_run = True
        return None, None

    def _may_differ(self, stretch: Stretch) -> bool:
        """In a whole run, by what its own run leaves out: a saturation, NaN or infinity."""
        if stretch.has_excuses:
            return True
        values = (self.a.get(t) for op in stretch.ops_a for t in op.operands if t.dtype.is_float)
        return any(value is not None and not is_finite(value) for value in values)

    def _notice_randomness(self) -> None:
        """Also behind a rounding error, at which the search for a difference ends."""
        drawn = (t for op in self.result.graph.ops if op.kind in RANDOM for t in op.outputs)
        _, gap = self._first_difference(drawn, {})
        if gap and not self.unrepeatable:
            self.unrepeatable = gap.tensor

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
