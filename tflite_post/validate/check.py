"""The whole check of two models, as one job for a child process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.cost import multiply_accumulates
from tflite_post.analysis.inference import analyze, arguments
from tflite_post.errors import UsageError
from tflite_post.format import ModelFile, load, read
from tflite_post.ir import Array, Graph, Model, Op, is_static
from tflite_post.rewrite import Fidelity
from tflite_post.runtime import sandbox
from tflite_post.runtime.pieces import Pieces, has_stand_in_kernel
from tflite_post.runtime.session import Engine
from tflite_post.validate import pairing
from tflite_post.validate.differences import Differences, Stretch
from tflite_post.validate.lint import lint, order_faults
from tflite_post.validate.measure import is_tolerable
from tflite_post.validate.samples import samples_for
from tflite_post.validate.stretches import Values, run_stretches
from tflite_post.validate.trials import Feeds, Trials
from tflite_post.validate.verdict import Check, Limits
from tflite_post.validate.whole import Subject
from tflite_post.validate.whole_check import WholeCheck


class Job(NamedTuple):
    original: ModelFile
    result: ModelFile
    lineages: Sequence[pairing.Lineage] | None = None  # without them, tensors pair by name
    fidelity: Fidelity = Fidelity.EXACT  # of a difference that no rule owns up to
    limits: Limits = Limits()
    samples: Mapping[str, Array] | None = None
    interpreter: str = "litert"
    timeout: float | None = None


def check(job: Job) -> Check:
    if job.interpreter == "tensorflow" and not find_spec("tensorflow"):
        raise UsageError("--interpreter tensorflow needs the extra 'tensorflow' installed.")
    return sandbox.call(_check, job)


def _check(job: Job) -> Check:
    with np.errstate(all="ignore"):
        return _Checker(job).run()


class _Checker:
    def __init__(self, job: Job) -> None:
        self.job, self.outcome = job, Check()
        content = load(job.original)
        self.a, self.b = read(content), read(load(job.result))
        work = sum(map(multiply_accumulates, self.a.ops()))
        self.engine = Engine(job.interpreter, job.timeout or 10 + work / 5e7 + len(content) / 2e7)
        self.wholes: list[WholeCheck] = []
        self.passed: dict[Graph, Feeds] = {}  # what a called graph of the original was given

    def run(self) -> Check:
        job, outcome, a, b = self.job, self.outcome, self.a, self.b
        disorder = [[fault for g in model.graphs for fault in order_faults(g)] for model in (a, b)]
        outcome.faults += disorder[1][len(disorder[0]) :]
        misfits = _prepare(a) | _prepare(b)
        if job.lineages is None:
            pairs = list(pairing.by_names(a, b, outcome))
        else:
            pairs = list(pairing.by_lineage(a, b, job.lineages))
        graphs = {pair.b: pair.a for pair in pairs}
        found = {pair.a: Differences(pair, graphs, job.fidelity) for pair in pairs}
        outcome.faults += [fault for differences in found.values() for fault in differences.faults]

        samples = self.samples()
        for graph in (graph for graph in a.by_calls() if graph in found and not outcome.faults):
            self.check_graph(Trials(found[graph], samples.get(graph, ())), in_order=not disorder[0])
        self.conclude(
            [stretch for differences in found.values() for stretch in differences.stretches]
        )
        self.lint([op for differences in found.values() for op in differences.changed], misfits)
        outcome.checked = list(dict.fromkeys(outcome.checked))
        return outcome

    def samples(self) -> dict[Graph, Sequence[Feeds]]:
        if (arrays := self.job.samples) is None:
            return {}
        samples: dict[Graph, Sequence[Feeds]] = {
            g: samples_for(self.a, g, arrays) for g in self.a.entries
        }
        if not any(samples.values()):
            given = ", ".join(map(repr, arrays)) or "no array"
            names = ", ".join(repr(tensor.name) for tensor in self.a.graphs[0].inputs)
            raise UsageError(f"--data has {given}, but the inputs are {names}.")
        return samples

    def check_graph(self, trials: Trials, in_order: bool) -> None:
        """Whole if it is an entry that runs, and in pieces for whatever that leaves."""
        pair, differences, values = trials.pair, trials.differences, None
        if pair.a in self.a.entries and pair.b in self.b.entries:
            values = self.check_whole(trials, in_order)
        calls = [op for op in pair.a.ops if op.options.graphs]
        if not self.outcome.faults and not (differences.are_all_run and (values or not calls)):
            for done, (values, is_real) in enumerate(self.in_pieces(trials), 1):
                run_stretches(differences, self.engine, values, is_real=is_real)
                if done >= trials.wanted and differences.are_all_run:
                    break
        for op in calls:
            given = [values and values(tensor) for tensor in arguments(op)]
            for callee in op.options.graphs:
                feeds = {t: v for t, v in zip(callee.inputs, given, strict=False) if v is not None}
                self.passed.setdefault(callee, feeds)

    def check_whole(self, trials: Trials, in_order: bool) -> Values | None:
        """Returns the original's tensors in its last run, if they can be had."""
        pair, job, outcome = trials.pair, self.job, self.outcome
        original = Subject(self.a, pair.a, job.original, self.engine)
        whole = WholeCheck(
            original, Subject(self.b, pair.b, job.result, self.engine), trials, outcome
        )
        self.wholes.append(whole)
        kernels = whole.run() if in_order else None
        keys = [signature.key for signature in self.b.signatures_of(pair.b)]
        what = f"Signature '{keys[0]}'" if len(self.b.entries) > 1 and keys else "The model"
        if kernels is None:
            reason = _plainly(whole.refusal or "its ops are out of order")
            outcome.left_out.append(
                f"{what} was not run as a whole, since the original does not run: {reason}."
            )
            return None
        if whole.runs:
            times = "once" if whole.runs == 1 else f"{whole.runs} times"
            inputs = "your samples" if trials.samples else "seeded inputs"
            compared = f"{len(pair.twins)} tensors" if whole.a.keep_all else "the outputs"
            outcome.checked.insert(
                0,
                f"{what} ran {times} on {kernels.value} with {inputs}, "
                f"and {compared} were compared.",
            )
        return whole.a.get if whole.a.keep_all else None

    def in_pieces(self, trials: Trials) -> Iterator[tuple[Values, bool]]:
        """The original's tensors, with noise for the results of the ops that cannot run.

        With them comes whether all such results have a known size.
        """
        graph = trials.pair.a
        for number, (noise, steps) in enumerate(trials):
            for feeds in steps if trials.samples else steps[:1]:
                # Every other trial of a called graph starts from what its caller passed.
                values = {**feeds, **(self.passed.get(graph, {}) if number % 2 == 0 else {})}
                failed = Pieces(self.engine, values, noise.value).run(graph.ops).failures
                yield values.get, all(is_static(t.shape) for op in failed for t in op.outputs)

    def conclude(self, stretches: Sequence[Stretch]) -> None:
        outcome, was_stopped = self.outcome, bool(self.outcome.faults)
        for stretch in stretches:
            self.judge(stretch, was_stopped)
        if not was_stopped:
            ran = sum(stretch.was_run for stretch in stretches)
            counted = f"{ran} of {len(stretches)} changed stretches were run. All other ops are"
            outcome.checked.append(f"{counted if stretches else 'All ops are'} as they were.")
        if any(has_stand_in_kernel(op) for s in stretches if s.was_run for op in s.ops_a):
            outcome.checked.append(
                "Larq and Flex ops were checked against numpy kernels of our own, which the "
                "project's tests hold against Larq's interpreter and TensorFlow's ops."
            )
        for whole in self.wholes:
            if whole.unrepeatable:
                outcome.checked.append(
                    f"The original does not repeat its own '{whole.unrepeatable}', "
                    "so only the stretches count."
                )
                continue
            outcome.output_gaps += [gap for gap in whole.output_gaps.values() if gap.error]
            if whole.unexplained and not outcome.gaps:
                outcome.faults.append(
                    f"They differ by {whole.unexplained}, though no stretch does."
                )
        if agreements := [share for whole in self.wholes for share in whole.agreements]:
            outcome.top1_agreement = sum(agreements) / len(agreements)

    def judge(self, stretch: Stretch, was_stopped: bool) -> None:
        outcome, gap, op = self.outcome, stretch.gap, stretch.b.producer
        blame = f", rewritten by {', '.join(stretch.rules)}" if stretch.rules else ""
        if gap and gap.error:
            outcome.gaps.append(gap)
            if not is_tolerable(gap, stretch.a, stretch.b, stretch.fidelity, self.job.limits):
                outcome.faults.append(
                    f"They differ by {gap}, at {op.label if op else 'a constant'}{blame}."
                )
        if not stretch.was_run and not was_stopped:
            what = op or repr(stretch.b.name)
            sentence = f"{what} changed{blame}, and was not run: {_plainly(stretch.obstacle)}."
            (outcome.faults if stretch.is_broken else outcome.left_out).append(sentence)

    def lint(self, changed: Sequence[Op], misfits: Mapping[Op, str]) -> None:
        """A fault counts if the result has more of its kind than the original."""
        found = list(lint(changed, misfits))
        before, after = (
            Counter(kind for kind, _ in lint(m.ops() if found else (), misfits))
            for m in (self.a, self.b)
        )
        new = [sentence for kind, sentence in found if after[kind] > before[kind]]
        self.outcome.faults += new
        if not new:
            self.outcome.checked.append(
                "No fault was added in op order, stored shapes, op versions or scales."
            )


def _prepare(model: Model) -> dict[Op, str]:
    for graph in model.graphs:
        graph.sort()
    for tensor in (tensor for op in model.ops() for tensor in op.inputs if tensor):
        # Old converters gave a bias its filter's axis, which LiteRT refuses in a piece too.
        if tensor.quant and tensor.quant.axis and len(tensor.stored_shape) == 1:
            tensor.quant = tensor.quant._replace(axis=0)
    return analyze(model)


def _plainly(message: str) -> str:
    """An interpreter's message without its advice and links."""
    for advice in (" See instructions", " Make sure"):
        message = message.partition(advice)[0]
    return message.rstrip(".")
