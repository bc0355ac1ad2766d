"""Turns what the runs found into faults, and into sentences on what was checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from textwrap import shorten
from typing import NamedTuple

from tflite_post.runtime.pieces import has_stand_in_kernel
from tflite_post.validate.inputs.lookups import changed_lookups
from tflite_post.validate.judging.tolerance import changed_constant, is_top1_lost, worst_excess
from tflite_post.validate.pairing.regions import Differences, Stretch
from tflite_post.validate.running.side_by_side import WholeCheck
from tflite_post.validate.verdict import Check, Gap, Limits

_LONGEST_MESSAGE = 240
_OWN_KERNELS = (
    "Larq and Flex ops were checked against numpy kernels of our own, which the "
    "project's tests hold against Larq's interpreter and TensorFlow's ops."
)


class Finding(NamedTuple):
    sentence: str  # for the report of the check
    clause: str  # for a suspect


def judge_stretches(found: Sequence[Differences], limits: Limits, outcome: Check) -> None:
    """Their faults come first, since they name a tensor and a rule."""
    was_stopped = bool(outcome.faults)
    stretches = [stretch for differences in found for stretch in differences.stretches]
    ran = sum(stretch.was_run for stretch in stretches)
    faults = []
    for differences in found:
        for stretch in differences.stretches:
            if stretch.differs:
                outcome.gaps.append(max(stretch.gaps, key=lambda gap: gap.relative))
            fault = fault_of(stretch, limits) or _constant_fault(stretch, differences, limits)
            if not (fault or was_stopped) and (omission := _omission(stretch)):
                if _had_to_run(stretch, differences, nothing_ran=not ran):
                    fault = omission
                else:
                    outcome.left_out.append(omission.sentence)
            if fault:
                faults.append(fault.sentence)
                outcome.suspects += stretch.suspects(fault.clause)
    outcome.faults[:0] = faults
    if was_stopped:
        return
    if stretches:
        outcome.checked.append(
            f"{ran} of {len(stretches)} changed regions were run. All other ops are as they were."
        )
    else:
        outcome.checked.append("All ops are as they were.")
    ops = (op for s in stretches if s.was_run for op in (*s.ops_a, *s.ops_b))
    if any(map(has_stand_in_kernel, ops)):
        outcome.checked.append(_OWN_KERNELS)


def fault_of(stretch: Stretch, limits: Limits) -> Finding | None:
    if gap := worst_excess(stretch, limits):
        return _difference(stretch, gap)
    return _not_run(stretch) if stretch.is_broken else None


def _constant_fault(stretch: Stretch, differences: Differences, limits: Limits) -> Finding | None:
    gap = changed_constant(stretch, differences.pair, limits) if stretch.was_run else None
    return _difference(stretch, gap) if gap else None


def _difference(stretch: Stretch, gap: Gap) -> Finding:
    place = stretch.b.producer.label if stretch.b.producer else "a constant or an input"
    sentence = f"They differ by {gap}, at {place}{_blame(stretch)}."
    return Finding(sentence, f"the result differed by {gap}")


def _omission(stretch: Stretch) -> Finding | None:
    if not stretch.was_run:
        return _not_run(stretch)
    if stretch.unreached:
        clause = f"some rows of '{stretch.unreached}' could not be looked up"
        return Finding(f"{_subject(stretch)}, and {clause}.", clause)
    return None


def _had_to_run(stretch: Stretch, differences: Differences, nothing_ran: bool) -> bool:
    """A rewrite passes only by being run. Without lineages, nothing vouches for other weights."""
    if differences.pair.touched is not None:
        return bool(stretch.rules)
    return nothing_ran or stretch.is_retuned or bool(changed_lookups(stretch))


def _not_run(stretch: Stretch) -> Finding:
    why = plainly(stretch.obstacle)
    sentence = f"{_subject(stretch)}, and was not run: {why}."
    return Finding(sentence, f"the check could not run it: {why}")


def _subject(stretch: Stretch) -> str:
    return f"{stretch.b.producer or repr(stretch.b.name)} changed{_blame(stretch)}"


def _blame(stretch: Stretch) -> str:
    return f", rewritten by {', '.join(stretch.rules)}" if stretch.rules else ""


def judge_wholes(
    wholes: Sequence[WholeCheck], found: Sequence[Differences], outcome: Check
) -> None:
    for whole in wholes:
        if not outcome.faults:
            _judge_divergences(whole, found, outcome)
        if whole.unrepeatable:
            outcome.left_out.append(
                f"The original does not repeat its own '{whole.unrepeatable}', "
                "so only the changed regions count, and not the outputs."
            )
            continue
        outcome.output_gaps += [gap for gap in whole.output_gaps.values() if gap.error]
        if not outcome.faults:
            _judge_outputs(whole, outcome)
    if shares := [share for w in wholes for top1 in w.top1.values() for share in top1.shares]:
        outcome.top1_agreement = sum(shares) / len(shares)


def _judge_divergences(whole: WholeCheck, found: Sequence[Differences], outcome: Check) -> None:
    for gap, callees in whole.divergences.values():
        inner = [s for each in found if each.pair.b in callees for s in each.stretches]
        if not any(stretch.differs or stretch.has_excuses for stretch in inner):
            outcome.faults.append(f"They differ by {gap}, though no changed region before it does.")
            clause = f"the result differed by {gap}"
            outcome.suspects += [suspect for s in inner for suspect in s.suspects(clause)]


def _judge_outputs(whole: WholeCheck, outcome: Check) -> None:
    """Errors within tolerance may pile up, but not to a result of another kind."""
    for tensor, gap in whole.output_gaps.items():
        top1 = whole.top1.get(tensor)
        if math.isinf(gap.error):
            clause = f"the outputs differ by {gap}"
        elif top1 and is_top1_lost(top1):
            clause = f"no sample keeps its top-1 class in '{gap.tensor}'"
        else:
            if top1 and not any(top1.shares):
                outcome.left_out.append(
                    f"No sample keeps its top-1 class in '{gap.tensor}', but each was near a tie. "
                    "More samples would tell."
                )
            continue
        outcome.faults.append(f"From end to end, {clause}.")
        causes = (s for s in whole.differences.upstream([tensor]) if s.differs or s.has_excuses)
        outcome.suspects += [suspect for s in causes for suspect in s.suspects(clause)]


def plainly(message: str) -> str:
    """An interpreter's message without its advice and links, and cut where it goes on and on."""
    for advice in (" See instructions", " Make sure"):
        message = message.partition(advice)[0]
    return shorten(message, _LONGEST_MESSAGE, placeholder=" [and more]").rstrip(".")
