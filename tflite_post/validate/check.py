"""The whole check of two models, as one job for a child process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.cost import multiply_accumulates
from tflite_post.analysis.inference import analyze
from tflite_post.errors import UsageError
from tflite_post.format import ModelFile, load, read
from tflite_post.ir import Array, Model, Op
from tflite_post.rewrite import Fidelity
from tflite_post.runtime import sandbox
from tflite_post.runtime.session import Engine, Kernels
from tflite_post.validate import pairing
from tflite_post.validate.graph_check import GraphCheck
from tflite_post.validate.lint import lint, order_faults
from tflite_post.validate.measure import is_tolerable
from tflite_post.validate.samples import samples_for
from tflite_post.validate.stretches import Differences, Stretch
from tflite_post.validate.verdict import Check, Limits
from tflite_post.validate.whole import Subject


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
        raise UsageError(
            "--interpreter tensorflow needs TensorFlow: install the extra 'tensorflow'."
        )
    return sandbox.call(_check, job)


def _check(job: Job) -> Check:
    with np.errstate(all="ignore"):
        return _Checker(job).run()


class _Checker:
    def __init__(self, job: Job) -> None:
        self.job, self.outcome = job, Check()
        content = load(job.original)
        self.a, self.b = read(content), read(load(job.result))
        self.subjects = (Subject(self.a, job.original), Subject(self.b, job.result))
        work = sum(map(multiply_accumulates, self.a.ops()))
        self.engine = Engine(job.interpreter, job.timeout or 10 + work / 5e7 + len(content) / 2e7)

    def run(self) -> Check:
        job, outcome, a, b = self.job, self.outcome, self.a, self.b
        disorder = [[fault for g in model.graphs for fault in order_faults(g)] for model in (a, b)]
        outcome.faults += disorder[1][len(disorder[0]) :]
        misfits = {**_prepare(a), **_prepare(b)}
        if job.lineages is None:
            pairs = list(pairing.by_names(a, b, outcome.faults, outcome.left_out))
        else:
            pairs = list(pairing.by_lineage(a, b, job.lineages))
        graphs = {pair.b: pair.a for pair in pairs}
        all_differences = [Differences(pair, graphs, job.fidelity) for pair in pairs]
        outcome.faults += [fault for found in all_differences for fault in found.faults]

        checks = [self.graph_check(found) for found in all_differences]
        if job.samples is not None and not any(check.samples for check in checks):
            names = ", ".join(repr(tensor.name) for tensor in a.graphs[0].inputs)
            raise UsageError(
                f"--data has {', '.join(map(repr, job.samples))}, but the inputs are {names}."
            )
        for check in checks if not outcome.faults else ():
            self.run_graph(check, in_order=not disorder[0])
        self.conclude(checks)
        self.lint([op for found in all_differences for op in found.changed], misfits)
        outcome.checked = list(dict.fromkeys(outcome.checked))
        return outcome

    def graph_check(self, differences: Differences) -> GraphCheck:
        graph, arrays = differences.pair.a, self.job.samples
        samples = samples_for(self.a, graph, arrays) if arrays and graph in self.a.entries else []
        return GraphCheck(self.subjects, differences, self.engine, samples, self.outcome)

    def run_graph(self, check: GraphCheck, in_order: bool) -> None:
        pair, outcome = check.pair, self.outcome
        if pair.a in self.a.entries and pair.b in self.b.entries:
            keys = [signature.key for signature in self.b.signatures_of(pair.b)]
            what = f"Signature '{keys[0]}'" if len(self.b.entries) > 1 and keys else "The model"
            kernels = check.run_whole() if in_order else None
            if kernels is None:
                reason = check.refusal.partition(" See instructions")[0].partition(" Make sure")[0]
                outcome.left_out.append(
                    f"{what} was not run as a whole, since the original does not run in the "
                    f"interpreter: {(reason or 'its ops are out of order').rstrip('.')}."
                )
            else:
                inputs = "your samples" if check.samples else "seeded inputs"
                compared = (
                    "the outputs" if kernels is Kernels.DEFAULT else f"{len(pair.twins)} tensors"
                )
                outcome.checked.insert(
                    0,
                    f"{what} ran {_times(check.runs)} on {kernels.value} with {inputs}, "
                    f"and {compared} were compared.",
                )
        if not outcome.faults:
            check.run_in_pieces()

    def conclude(self, checks: Sequence[GraphCheck]) -> None:
        outcome = self.outcome
        stretches = [stretch for check in checks for stretch in check.stretches]
        was_stopped = bool(outcome.faults)
        for stretch in stretches:
            self.judge(stretch, was_stopped)
        if stretches and not was_stopped:
            ran = sum(stretch.was_run for stretch in stretches)
            outcome.checked.append(
                f"{ran} of {len(stretches)} changed stretches were run. Other ops are as they were."
            )
        elif not was_stopped:
            outcome.checked.append("Every op is as it was, and reads what it read.")
        for check in (check for check in checks if check.is_repeatable):
            outcome.output_gaps += [gap for gap in check.output_gaps.values() if gap.error]
            if check.unexplained and not outcome.gaps:
                outcome.faults.append(
                    f"They differ by {check.unexplained}, though no stretch before it does."
                )
        if agreements := [share for check in checks for share in check.agreements]:
            outcome.top1_agreement = sum(agreements) / len(agreements)

    def judge(self, stretch: Stretch, was_stopped: bool) -> None:
        outcome, gap = self.outcome, stretch.gap
        op = stretch.b.producer or f"'{stretch.b.name}'"
        blame = f", rewritten by {', '.join(stretch.rules)}" if stretch.rules else ""
        if gap and gap.error:
            outcome.gaps.append(gap)
            if not is_tolerable(gap, stretch.a, stretch.b, stretch.fidelity, self.job.limits):
                outcome.faults.append(
                    f"They differ by {gap}, at {getattr(op, 'label', 'a constant')}{blame}."
                )
        if not stretch.was_run and not was_stopped:
            found = outcome.faults if stretch.is_broken else outcome.left_out
            found.append(f"{op} changed{blame}, and was not run: {stretch.obstacle.rstrip('.')}.")

    def lint(self, changed: Sequence[Op], misfits: Mapping[Op, str]) -> None:
        """A fault counts if the result has more of its kind than the original."""
        if not (found := list(lint(changed, misfits))):
            self.outcome.checked.append(
                "Op order, stored shapes, op versions and scales are sound."
            )
            return
        before, after = (
            Counter(kind for kind, _ in lint(m.ops(), misfits)) for m in (self.a, self.b)
        )
        self.outcome.faults += [sentence for kind, sentence in found if after[kind] > before[kind]]


def _prepare(model: Model) -> dict[Op, str]:
    for graph in model.graphs:
        graph.sort()
        for tensor in (t for op in graph.ops for t in op.operands if t.quant and t.quant.axis):
            if tensor.quant and len(tensor.stored_shape) == 1:
                # Old converters gave a bias its filter's axis, which LiteRT refuses in a piece too.
                tensor.quant = tensor.quant._replace(axis=0)
    return analyze(model)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
