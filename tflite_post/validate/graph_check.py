"""Checks one graph against its original.

Both models run whole, and every tensor that both have is compared. Where any differs, or the
original does not run whole, each rewritten stretch runs on the original's own tensors. Error
then cannot pile up, so the tolerance stays tight, and a jump in an argmax raises no alarm.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tflite_post.analysis.cost import multiply_accumulates
from tflite_post.analysis.effects import is_pure, touches_state
from tflite_post.errors import UsageError
from tflite_post.ir import Array, Tensor, is_static
from tflite_post.runtime.pieces import Pieces
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Engine, Kernels, has_micro
from tflite_post.validate.measure import coarser, convert, is_informative, measure, tamed
from tflite_post.validate.noise import MOST_BYTES, Noise
from tflite_post.validate.stretches import Differences, Stretch, Values
from tflite_post.validate.verdict import Check, Gap
from tflite_post.validate.whole import Subject, Whole

Feeds = Mapping[Tensor, Array]

_STATEFUL_STEPS = 3
_CHEAP_MACS = 50_000_000
_HOPELESS = ("unresolved custom op", "Select TensorFlow op", "crashed", "did not finish in time")


class GraphCheck:
    def __init__(
        self,
        subjects: tuple[Subject, Subject],
        differences: Differences,
        engine: Engine,
        samples: Sequence[Feeds],
        outcome: Check,
    ) -> None:
        self.original, self.result = subjects
        self.differences, self.pair, self.stretches = (
            differences,
            differences.pair,
            differences.stretches,
        )
        self.engine, self.samples, self.outcome = engine, samples, outcome
        self.output_gaps: dict[Tensor, Gap] = {}
        self.unexplained: Gap | None = None  # a difference between whole runs, the first seen
        self.agreements: list[float] = []
        self.refusal = ""  # why the original does not run whole
        self.runs = 0
        self.is_repeatable = True
        ops = self.pair.a.ops
        self.steps = _STATEFUL_STEPS if any(map(touches_state, ops)) else 1
        is_dynamic = not all(is_static(tensor.shape) for tensor in self.pair.b.inputs)
        is_cheap = sum(map(multiply_accumulates, ops)) < _CHEAP_MACS
        self.wanted = max(3 if is_cheap and self.stretches else 1, 1 + is_dynamic)

    def run_whole(self) -> Kernels | None:
        """On the first set of kernels that runs the original."""
        written = sum(tensor.nbytes for op in self.pair.a.ops for tensor in op.outputs)
        for kernels in (Kernels.BUILTIN, Kernels.DEFAULT, *[Kernels.MICRO] * has_micro()):
            keep_all = kernels is not Kernels.DEFAULT and written < MOST_BYTES
            a = Whole(self.original, self.pair.a, self.engine, kernels, keep_all)
            b = Whole(self.result, self.pair.b, self.engine, kernels, keep_all)
            if self._run_trials(a, b):
                return kernels
            if _HOPELESS[-1] in self.refusal:
                break
        return None

    def _trials(self) -> Iterator[list[Feeds]]:
        """Inputs for the original: for each trial, those of its steps."""
        if self.samples:
            yield list(self.samples)
            return
        heirs = {a: b for b, a in self.pair.twins.items() if self.pair.b.inputs.count(b)}
        for noise in Noise.styles():
            steps = [
                {t: noise.value(t, noise.shape(heirs.get(t, t))) for t in self.pair.a.inputs}
                for _ in range(self.steps)
            ]
            yield [{t: value for t, value in step.items() if value is not None} for step in steps]

    def _is_enough(self, trials: int, stretches_too: bool) -> bool:
        return trials >= self.wanted and not (
            stretches_too and not all(s.was_run for s in self.stretches)
        )

    def _run_trials(self, a: Whole, b: Whole) -> bool:
        done, history = 0, list[Feeds]()
        for steps in self._trials():
            try:
                for given in steps:
                    feeds = self._shared(given)
                    a.run(feeds)
                    history = [*history, feeds] if self.steps > 1 else [feeds]
                    if not self._run_result(a, b, history):
                        return True
            except RunError as error:
                self.refusal = self.refusal or str(error)
                b.session, history = None, []
                if self.samples and self.runs:
                    raise UsageError(
                        f"the original model cannot run a sample of --data: {error}"
                    ) from None
                if any(sign in str(error) for sign in _HOPELESS):
                    break
                continue
            done += 1
            if self._is_enough(done, a.keep_all):
                break
        return self.runs > 0

    def _shared(self, feeds: Feeds) -> Feeds:
        """Where the result takes a coarser type, both models get values that it can hold."""
        shared = dict(feeds)
        for tensor in self.pair.b.inputs:
            twin = self.pair.twins.get(tensor)
            if twin in shared and coarser(twin, tensor) is tensor:
                shared[twin] = convert(convert(shared[twin], twin, tensor), tensor, twin)
        return shared

    def _run_result(self, a: Whole, b: Whole, history: list[Feeds]) -> bool:
        twins, feeds = self.pair.twins, {}
        for tensor in self.pair.b.inputs:
            if tensor not in twins or (value := a.get(twins[tensor])) is None:
                raise RunError(f"it does not show its tensor '{tensor.name}'")
            feeds[tensor] = convert(value, twins[tensor], tensor)
        try:
            b.run(feeds)
        except RunError as error:
            self.outcome.faults.append(
                f"The first model runs on {b.kernels.value}, and the second does not: {error}"
            )
            return False
        self.runs += 1
        if self.runs == 1 and b.kernels is Kernels.BUILTIN:
            self._try_default_delegate(history[-1], feeds)
        self._compare_outputs(a, b)
        if a.keep_all:
            self._compare_inside(a, b, history)
        return True

    def _try_default_delegate(self, ours: Feeds, theirs: Feeds) -> None:
        try:
            Whole(self.result, self.pair.b, self.engine, Kernels.DEFAULT).run(theirs)
        except RunError as error:
            try:
                Whole(self.original, self.pair.a, self.engine, Kernels.DEFAULT).run(ours)
            except RunError:
                return
            self.outcome.faults.append(
                f"Only the first model runs with the default delegate: {error}"
            )
        else:
            self.outcome.checked.append("The result also runs with the default delegate.")

    def _compare_outputs(self, a: Whole, b: Whole) -> None:
        for tensor in self.pair.b.outputs:
            twin = self.pair.twins.get(tensor)
            ours, theirs = a.get(twin), b.get(tensor)
            if twin is None or ours is None or theirs is None:
                continue
            self.output_gaps[tensor] = measure(twin, ours, tensor, theirs).worst(
                self.output_gaps.get(tensor)
            )
            is_scores = (
                ours.shape == theirs.shape and ours.ndim and ours.shape[-1] > 1 and ours.size
            )
            if self.samples and is_scores and ours.dtype.kind in "fiu":
                self.agreements.append(float(np.mean(ours.argmax(-1) == theirs.argmax(-1))))

    def _compare_inside(self, a: Whole, b: Whole, history: list[Feeds]) -> None:
        ends = {stretch.b: stretch for stretch in self.stretches}
        shown = []
        for tensor in (*self.pair.b.inputs, *(t for op in self.pair.b.ops for t in op.outputs)):
            twin = self.pair.twins.get(tensor)
            ours, theirs = a.get(twin), b.get(tensor)
            if twin is None or ours is None or theirs is None:
                continue
            if (gap := measure(twin, ours, tensor, theirs)).error:
                self._run_stretches(a.get, b.get)
                if self.unexplained is None and not any(
                    s.gap and s.gap.error for s in self.stretches
                ):
                    self._note_if_repeatable(a, history, twin, gap)
                return
            if tensor in ends and ends[tensor].a is twin and is_informative(ours):
                shown.append(ends[tensor])
        for stretch in shown:
            stretch.was_run = True
        if not all(stretch.was_run for stretch in self.stretches):
            self._run_stretches(a.get, b.get)

    def _note_if_repeatable(self, a: Whole, history: list[Feeds], tensor: Tensor, gap: Gap) -> None:
        again = Whole(self.original, self.pair.a, self.engine, a.kernels, keep_all=True)
        for feeds in history:
            again.run(feeds)
        first, second = a.get(tensor), again.get(tensor)
        is_random = tensor.producer and any(
            word in tensor.producer.kind for word in ("RANDOM", "MULTINOMIAL")
        )
        if (
            is_random
            or first is None
            or second is None
            or measure(tensor, first, tensor, second).error
        ):
            self.outcome.checked.append(
                f"The original does not repeat its own '{gap.tensor}', "
                "so each rewritten stretch was run apart."
            )
            self.is_repeatable = False
        else:
            self.unexplained = gap

    def run_in_pieces(self) -> None:
        """Run the original op by op, with noise for the results of those that cannot run."""
        if all(stretch.was_run for stretch in self.stretches):
            return
        trials = zip(self._trials(), Noise.styles(), strict=False)
        for done, (steps, noise) in enumerate(trials, 1):
            for feeds in steps if self.samples else steps[:1]:
                pieces = Pieces(self.engine, dict(self._shared(feeds)), noise.value).run(
                    self.pair.a.ops
                )
                self._run_stretches(pieces.values.get, None)
            if self._is_enough(done, stretches_too=True):
                break

    def _run_stretches(self, original: Values, result: Values | None) -> None:
        runs = self.differences.run(self.engine, original)
        for stretch in self.stretches:
            ours, theirs = self._ends(stretch, runs, original)
            excused = stretch.excused(runs[0].values) if stretch.a in runs[0].values else None
            is_stuck = not all(map(is_pure, (*stretch.ops_a, *stretch.ops_b)))
            if (ours is None or theirs is None) and result:
                ours, theirs, excused = original(stretch.a), result(stretch.b), None
            if ours is not None and theirs is not None:
                stretch.gap = measure(stretch.a, ours, stretch.b, theirs, excused).worst(
                    stretch.gap
                )
                stretch.was_run |= is_informative(ours)
            elif not stretch.was_run:
                failures = {op.outputs: why for run in runs for op, why in run.failures.items()}
                reasons = [
                    failures[op.outputs]
                    for op in (*stretch.ops_a, *stretch.ops_b)
                    if op.outputs in failures
                ]
                stretch.obstacle = reasons[-1] if reasons else "its inputs could not be made"
                stretch.is_broken = ours is not None or (is_stuck and self.pair.touched is None)

    def _ends(
        self, stretch: Stretch, runs: tuple[Pieces, Pieces], original: Values
    ) -> tuple[Array | None, Array | None]:
        """The value at the end of each side. A side without ops is a constant or a given tensor."""
        a, b, twin = stretch.a, stretch.b, self.pair.twins.get(stretch.b)
        ours = (
            runs[0].values.get(a)
            if stretch.ops_a
            else a.value
            if a.is_constant
            else tamed(original(a))
        )
        if stretch.ops_b or b.is_constant or twin is None:
            return ours, runs[1].values.get(b, b.value)
        given = tamed(original(twin))
        return ours, None if given is None else convert(given, twin, b)
