"""The whole check of two models, as a child process does it."""

from collections.abc import Iterable, Iterator

import numpy as np

from tflite_post.analysis.inference import analyze, arguments
from tflite_post.format import load, read
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Graph, Model, Op, Tensor, is_static
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.ops.effects import is_pure
from tflite_post.runtime.pieces import Pieces, Values
from tflite_post.runtime.sandbox import Cause
from tflite_post.runtime.session import Engine, Kernels, has_micro
from tflite_post.validate.inputs.samples import Feeds, samples_by_graph
from tflite_post.validate.inputs.sizes import OtherSizes, describe, is_declared, is_resizable
from tflite_post.validate.inputs.trials import Noise, Trials
from tflite_post.validate.job import Job
from tflite_post.validate.judging.findings import (
    fault_of,
    judge_region_runs,
    judge_regions,
    judge_whole_runs,
)
from tflite_post.validate.judging.lint import added_lint, added_overwrites, order_faults
from tflite_post.validate.judging.memory_plan import check_plan
from tflite_post.validate.judging.tolerance import fails_at_any_peak
from tflite_post.validate.pairing.matching import by_names, guess_inner_pairs
from tflite_post.validate.pairing.pair import Pair, by_lineage
from tflite_post.validate.pairing.regions import Differences
from tflite_post.validate.running.isolated import run_regions
from tflite_post.validate.running.runner import Entry
from tflite_post.validate.running.side_by_side import SideBySide
from tflite_post.validate.verdict import Check, Gap

_NO_LINT = "No fault was added in op order, stored shapes, op versions or scales."


def run(job: Job) -> Check:
    with np.errstate(all="ignore"):
        return _Checker(job).run()


class _Checker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.content = content = load(job.original)
        self.a, self.b = read(content), read(load(job.result))
        work = sum(map(multiply_accumulates, self.a.ops()))
        self.engine = Engine(job.interpreter, job.timeout or 10 + work / 5e7 + len(content) / 2e7)
        before, after = order_faults(self.a), order_faults(self.b)
        self.is_in_order, self.order_faults = not before, after[len(before) :]
        for graph, lineage in zip(self.b.graphs, job.lineages or (), strict=False):
            lineage.apply(self.a, graph)
        self.shape_errors = _prepare(self.a) | _prepare(self.b)
        self.samples = {} if job.samples is None else samples_by_graph(self.a, job.samples)
        self.refuted: set[Tensor] = set()  # tensors of the result that a wrong guess paired

    def run(self) -> Check:
        found = self.attempt()
        while refuted := self.wrong_guesses(found):
            self.refuted |= refuted
            found = self.attempt()
        self.conclude(found)
        for whole in self.wholes:
            if not self.outcome.faults:
                self.check_other_sizes(whole, found)
        self.outcome.checked = list(dict.fromkeys(self.outcome.checked))
        return self.outcome

    def attempt(self) -> list[Differences]:
        """Pair the models, and run what differs."""
        self.outcome = Check()
        self.outcome.faults += self.order_faults
        self.wholes: list[SideBySide] = []
        self.passed: dict[Graph, Feeds] = {}  # what a called graph of the original was given
        pairs = self.pairs()
        graphs = {pair.b: pair.a for pair in pairs}
        found = [Differences(pair, graphs, self.job.fidelity) for pair in pairs]
        self.outcome.faults += [fault for differences in found for fault in differences.faults]

        def has_failed() -> bool:
            """`optimize` goes on, so that one check finds all the rewrites to leave out."""
            regions = (r for each in found for r in each.regions if r.pair.touched is None)
            return any(fails_at_any_peak(region, self.job.limits) for region in regions)

        order = self.a.by_calls()
        for differences in sorted(found, key=lambda each: order.index(each.pair.a)):
            if not self.outcome.faults:
                samples = self.samples.get(differences.pair.a, ())
                self.check_graph(Trials(differences, samples, has_failed))
        return found

    def pairs(self) -> list[Pair]:
        if self.job.lineages is not None:
            return list(by_lineage(self.a, self.b, self.job.lineages))
        pairs = list(by_names(self.a, self.b, self.outcome))
        for pair in pairs:
            guess_inner_pairs(pair, self.refuted)
        return pairs

    def wrong_guesses(self, found: list[Differences]) -> set[Tensor]:
        guessed = (r for each in found for r in each.regions if r.b in r.pair.guesses)
        return {region.b for region in guessed if fault_of(region, self.job.limits)}

    def check_graph(self, trials: Trials) -> None:
        """Run an entry graph as a whole, and then in pieces any region that was not reached."""
        pair, differences, values = trials.pair, trials.differences, None
        if pair.a in self.a.entries and pair.b in self.b.entries:
            values = self.check_whole(trials)
        calls = [op for op in pair.a.ops if op.options.graphs]
        is_done = differences.are_all_run and (values or not calls)
        if not (is_done or self.outcome.faults):
            passed = self.passed.get(pair.a, {})
            for done, (values, is_real) in enumerate(self.in_pieces(trials, trials, passed), 1):
                run_regions(differences, self.engine, values, is_real=is_real)
                if trials.are_enough(done) and differences.are_all_run:
                    break
            for singular, is_real in self.in_pieces(trials, trials.singular(), {}):
                run_regions(differences, self.engine, singular, None, is_real, is_singular=True)
        for op in calls:
            given = [values and values(tensor) for tensor in arguments(op)]
            for callee in op.options.graphs:
                feeds = {t: v for t, v in zip(callee.inputs, given, strict=False) if v is not None}
                self.passed.setdefault(callee, feeds)

    def check_whole(self, trials: Trials) -> Values | None:
        """Returns the original's tensors in its last run, if they can be had."""
        pair, job, outcome = trials.pair, self.job, self.outcome
        original = Entry(self.a, pair.a, job.original, self.engine)
        result = Entry(self.b, pair.b, job.result, self.engine)
        whole = SideBySide(original, result, trials, outcome, job.device_kernels)
        self.wholes.append(whole)
        kernels = whole.run() if self.is_in_order else None
        what = self.name_of(pair.b)
        if kernels is None:
            whole.try_loading()
            reason = whole.refusal.summary if whole.refusal else "its ops are out of order"
            outcome.left_out.append(
                f"{what} was not run as a whole, since the original does not run: {reason}."
                + " Install the extra 'micro' to try TFLite Micro too." * (not has_micro())
            )
            return None
        if whole.runs:
            outcome.checked.insert(0, f"{what} {whole.summary(kernels)}")
        return whole.a.get if whole.a.keep_all else None

    def name_of(self, entry: Graph) -> str:
        keys = [signature.key for signature in self.b.signatures_of(entry)]
        return f"Signature '{keys[0]}'" if len(self.b.entries) > 1 and keys else "The model"

    def in_pieces(
        self, trials: Trials, inputs: Iterable[tuple[Noise, list[Feeds]]], passed: Feeds
    ) -> Iterator[tuple[Values, bool]]:
        """The original's tensors, with noise for the results of the ops that cannot run.

        Each comes with a flag that says whether all those results have a known size.
        """
        graph = trials.pair.a
        for number, (noise, steps) in enumerate(inputs):
            for feeds in steps if trials.samples else steps[:1]:
                # Every other trial of a called graph starts from what its caller passed.
                values = {**feeds, **(passed if number % 2 == 0 else {})}
                failed = Pieces(self.engine, values, noise.value).run(graph.ops).failures
                yield values.get, all(is_static(t.shape) for op in failed for t in op.outputs)

    def check_other_sizes(self, usual: SideBySide, found: list[Differences]) -> None:
        """Apps resize the inputs of files that declare no dynamic size, too."""
        pair, outcome = usual.differences.pair, self.outcome
        graphs = self.b.reachable([pair.b])
        has_changed = any(each.regions for each in found if each.pair.b in graphs)
        lacks_kernel = usual.was_refused_for(Cause.NO_KERNEL)
        is_on_litert = usual.a.kernels is not Kernels.MICRO if usual.runs else lacks_kernel
        if not (has_changed and is_on_litert):
            return
        feeds = usual.runs[0] if usual.runs else next(iter(usual.trials))[1][0]
        if not any(is_resizable(pair, tensor, value) for tensor, value in feeds.items()):
            return
        what, scratch = self.name_of(pair.b), read(self.content)
        sizes = OtherSizes(pair, scratch, scratch.graphs[self.a.graphs.index(pair.a)], feeds)
        agreed, in_parts = list[str](), not usual.runs

        def runs_on(resized: Feeds) -> bool:
            nonlocal in_parts
            is_tiled = bool(usual.runs and usual.a.keep_all and sizes.is_costly_batch(resized))
            trial = self.run_resized(usual, resized, found, sizes if is_tiled else None)
            if trial is None:
                return False
            in_parts |= is_tiled
            size = describe(resized, feeds)
            if pair.touched is not None or is_declared(resized):
                _add_resized(trial, size, outcome)
            elif trial.faults:
                note = f"{what} differs at {size}, which neither file declares. {trial.faults[0]}"
                outcome.checked.append(note)
            if not trial.faults:
                agreed.append(size)
            return True

        sizes.try_each(runs_on)
        if agreed:
            part = ", region by region" if in_parts else ""
            outcome.checked.append(f"{what} was also compared at {' and at '.join(agreed)}{part}.")

    def run_resized(
        self, usual: SideBySide, feeds: Feeds, found: list[Differences], tiles: OtherSizes | None
    ) -> Check | None:
        """The outcome at one other size, or None if the original refuses that size.

        With `tiles`, only the changed regions run, on tensors tiled from the last usual run.
        """
        known, trial = usual.differences, Check()
        differences = Differences(known.pair, known.graphs, known.default)
        for region, same in zip(differences.regions, known.regions, strict=True):
            region.was_swept = True
            # The peaks of the other runs are part of the tolerance.
            region.gaps = [Gap(gap.tensor, peak=gap.peak) for gap in same.gaps]
        whole = SideBySide(usual.original, usual.result, Trials(differences), trial)
        if usual.runs and not tiles:
            whole.run_resized(usual, feeds)
            if not (whole.runs or trial.faults):
                return None
        if tiles:
            run_regions(differences, self.engine, lambda t: tiles.tiled(t, usual.a.get(t)))
        elif not (usual.runs and whole.a.keep_all):
            values = dict(feeds)
            failures = Pieces(self.engine, values).run(known.pair.a.ops).failures
            if any(is_pure(op) and why.cause is not Cause.NO_INPUT for op, why in failures.items()):
                return None
            run_regions(differences, self.engine, values.get)
        if not (whole.runs or any(r.was_run or r.is_broken for r in differences.regions)):
            return trial if trial.faults else None
        judge_region_runs([differences], self.job.limits, trial)
        judge_whole_runs([whole], found, trial)
        return trial

    def conclude(self, found: list[Differences]) -> None:
        outcome = self.outcome
        judge_regions(found, self.job.limits, outcome)
        judge_whole_runs(self.wholes, found, outcome)
        changed = [op for differences in found for op in differences.changed]
        added = added_lint(self.a, self.b, changed, self.shape_errors)
        added += added_overwrites(self.a, self.b)
        outcome.faults += added
        if changed or self.a.get_metadata(MEMORY_PLAN) != self.b.get_metadata(MEMORY_PLAN):
            check_plan(Entry(self.b, self.b.graphs[0], self.job.result, self.engine), outcome)
        if not (added or self.order_faults):
            outcome.checked.append(_NO_LINT)


def _add_resized(trial: Check, size: str, outcome: Check) -> None:
    outcome.faults += [f"At {size}: {fault}" for fault in trial.faults]
    outcome.suspects += [s._replace(reason=f"at {size}, {s.reason}") for s in trial.suspects]
    for gaps, more in ((outcome.gaps, trial.gaps), (outcome.output_gaps, trial.output_gaps)):
        known = {gap.tensor for gap in gaps}
        gaps += [gap for gap in more if gap.tensor not in known]


def _prepare(model: Model) -> dict[Op, str]:
    for graph in model.graphs:
        graph.sort()
    for tensor in (tensor for op in model.ops() for tensor in op.inputs if tensor):
        # Old converters gave a bias its filter's axis, which LiteRT refuses in a piece too.
        if tensor.quant and tensor.quant.axis and len(tensor.stored_shape) == 1:
            tensor.quant = tensor.quant._replace(axis=0)
    return analyze(model)
