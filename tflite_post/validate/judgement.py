"""Turns what the runs found into faults, and into sentences on what was checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import shorten

from tflite_post.analysis.in_place import overwrites
from tflite_post.ir import Model, Op
from tflite_post.runtime.pieces import has_stand_in_kernel
from tflite_post.validate.differences import Stretch
from tflite_post.validate.lint import lint
from tflite_post.validate.tolerance import worst_excess
from tflite_post.validate.verdict import Check, Limits
from tflite_post.validate.whole_check import WholeCheck

_LONGEST_MESSAGE = 240
_OWN_KERNELS = (
    "Larq and Flex ops were checked against numpy kernels of our own, which the "
    "project's tests hold against Larq's interpreter and TensorFlow's ops."
)


def judge_stretches(stretches: Sequence[Stretch], limits: Limits, outcome: Check) -> None:
    """Their faults come first, since they name a tensor and a rule."""
    was_stopped = bool(outcome.faults)
    outcome.faults[:0] = filter(None, (fault_of(stretch, limits) for stretch in stretches))
    for stretch in stretches:
        if stretch.differs:
            outcome.gaps.append(max(stretch.gaps, key=lambda gap: gap.relative))
        if not (stretch.was_run or stretch.is_broken or was_stopped):
            outcome.left_out.append(_not_run(stretch))
    if was_stopped:
        return
    if stretches:
        ran = sum(stretch.was_run for stretch in stretches)
        outcome.checked.append(
            f"{ran} of {len(stretches)} changed stretches were run. All other ops are as they were."
        )
    else:
        outcome.checked.append("All ops are as they were.")
    ops = (op for s in stretches if s.was_run for op in (*s.ops_a, *s.ops_b))
    if any(map(has_stand_in_kernel, ops)):
        outcome.checked.append(_OWN_KERNELS)


def fault_of(stretch: Stretch, limits: Limits) -> str | None:
    if gap := worst_excess(stretch, limits):
        place = stretch.b.producer.label if stretch.b.producer else "a constant or an input"
        return f"They differ by {gap}, at {place}{_blame(stretch)}."
    return _not_run(stretch) if stretch.is_broken else None


def _not_run(stretch: Stretch) -> str:
    what = stretch.b.producer or repr(stretch.b.name)
    return f"{what} changed{_blame(stretch)}, and was not run: {plainly(stretch.obstacle)}."


def _blame(stretch: Stretch) -> str:
    return f", rewritten by {', '.join(stretch.rules)}" if stretch.rules else ""


def judge_wholes(wholes: Sequence[WholeCheck], outcome: Check) -> None:
    for whole in wholes:
        if whole.unrepeatable:
            outcome.left_out.append(
                f"The original does not repeat its own '{whole.unrepeatable}', "
                "so only the stretches count, and not the outputs."
            )
            continue
        outcome.output_gaps += [gap for gap in whole.output_gaps.values() if gap.error]
        if whole.unexplained and not outcome.gaps:
            outcome.faults.append(f"They differ by {whole.unexplained}, though no stretch does.")
    if agreements := [share for whole in wholes for share in whole.agreements]:
        outcome.top1_agreement = sum(agreements) / len(agreements)


def added_lint(a: Model, b: Model, changed: Sequence[Op], misfits: Mapping[Op, str]) -> list[str]:
    """A fault counts if the result has more of its kind than the original."""
    if not (found := list(lint(changed, misfits))):
        return []
    before, after = (_count_faults(model, misfits) for model in (a, b))
    return [sentence for kind, sentence in found if after[kind] > before[kind]]


def _count_faults(model: Model, misfits: Mapping[Op, str]) -> Counter[str]:
    """The copies of an op that strips make count as one."""
    distinct = {
        (kind, op.kind, op.version, *(t.encoding for t in (*op.operands, *op.outputs)))
        for op in model.ops()
        for kind, _ in lint([op], misfits)
    }
    return Counter(str(fault[0]) for fault in distinct)


def added_overwrites(a: Model, b: Model) -> list[str]:
    """A run that keeps all tensors cannot show these."""
    found = [chain for graph in b.graphs for chain in overwrites(graph)]
    known = sum(1 for graph in a.graphs for _ in overwrites(graph)) if found else 0
    return [
        f"LiteRT would run {op} over a tensor that {reader} reads later."
        for op, reader, *_ in found[known:]
    ]


def plainly(message: str) -> str:
    """An interpreter's message without its advice and links, and cut where it goes on and on."""
    for advice in (" See instructions", " Make sure"):
        message = message.partition(advice)[0]
    return shorten(message, _LONGEST_MESSAGE, placeholder=" [and more]").rstrip(".")
