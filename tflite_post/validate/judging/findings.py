"""Turns what the runs found into faults, and into sentences on what was checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tflite_post.runtime.pieces import has_stand_in_kernel
from tflite_post.validate.inputs.lookups import changed_lookups
from tflite_post.validate.judging.tolerance import changed_constant, is_top1_lost, worst_excess
from tflite_post.validate.pairing.regions import Differences, Region
from tflite_post.validate.running.side_by_side import SideBySide
from tflite_post.validate.verdict import Check, Gap, Limits

_OWN_KERNELS = (
    "Larq and Flex ops were checked against numpy kernels of our own, which the "
    "project's tests hold against Larq's interpreter and TensorFlow's ops."
)


class Finding(NamedTuple):
    sentence: str  # for the report of the check
    clause: str  # for a suspect


def judge_regions(found: Sequence[Differences], limits: Limits, outcome: Check) -> None:
    """The faults of regions are listed first, since they name a tensor and a rule."""
    was_stopped = bool(outcome.faults)
    regions = [region for differences in found for region in differences.regions]
    ran = sum(region.was_run for region in regions)
    faults = []
    for differences in found:
        for region in differences.regions:
            if region.differs:
                outcome.gaps.append(max(region.gaps, key=lambda gap: gap.relative))
            fault = fault_of(region, limits) or _constant_fault(region, differences, limits)
            if not (fault or was_stopped) and (omission := _omission(region)):
                if _had_to_run(region, differences, nothing_ran=not ran):
                    fault = omission
                else:
                    outcome.left_out.append(omission.sentence)
            if fault:
                faults.append(fault.sentence)
                outcome.suspects += region.suspects(fault.clause)
    outcome.faults[:0] = faults
    if was_stopped:
        return
    if regions:
        outcome.checked.append(
            f"{ran} of {len(regions)} changed regions were run. All other ops are as they were."
        )
    else:
        outcome.checked.append("All ops are as they were.")
    ops = (op for s in regions if s.was_run for op in (*s.ops_a, *s.ops_b))
    if any(map(has_stand_in_kernel, ops)):
        outcome.checked.append(_OWN_KERNELS)


def fault_of(region: Region, limits: Limits) -> Finding | None:
    if gap := worst_excess(region, limits):
        return _difference(region, gap)
    return _not_run(region) if region.is_broken else None


def _constant_fault(region: Region, differences: Differences, limits: Limits) -> Finding | None:
    gap = changed_constant(region, differences.pair, limits) if region.was_run else None
    return _difference(region, gap) if gap else None


def _difference(region: Region, gap: Gap) -> Finding:
    place = region.b.producer.label if region.b.producer else "a constant or an input"
    sentence = f"They differ by {gap}, at {place}{_blame(region)}."
    return Finding(sentence, f"the result differed by {gap}")


def _omission(region: Region) -> Finding | None:
    if not region.was_run:
        return _not_run(region)
    if region.unreached:
        clause = f"some rows of '{region.unreached}' could not be looked up"
        return Finding(f"{_subject(region)}, and {clause}.", clause)
    return None


def _had_to_run(region: Region, differences: Differences, nothing_ran: bool) -> bool:
    """Whether it is a fault that it did not run: a rule touched it, or its weights differ."""
    if differences.pair.touched is not None:
        return bool(region.rules)
    return nothing_ran or region.has_same_kinds or bool(changed_lookups(region))


def _not_run(region: Region) -> Finding:
    why = region.why_not_run
    sentence = f"{_subject(region)}, and was not run: {why}."
    return Finding(sentence, f"the check could not run it: {why}")


def _subject(region: Region) -> str:
    return f"{region.b.producer or repr(region.b.name)} changed{_blame(region)}"


def _blame(region: Region) -> str:
    return f", rewritten by {', '.join(region.rules)}" if region.rules else ""


def judge_whole_runs(
    wholes: Sequence[SideBySide], found: Sequence[Differences], outcome: Check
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


def _judge_divergences(whole: SideBySide, found: Sequence[Differences], outcome: Check) -> None:
    for gap, callees in whole.divergences.values():
        inner = [s for each in found if each.pair.b in callees for s in each.regions]
        if not any(region.differs or region.has_exemptions for region in inner):
            outcome.faults.append(f"They differ by {gap}, though no changed region before it does.")
            clause = f"the result differed by {gap}"
            outcome.suspects += [suspect for s in inner for suspect in s.suspects(clause)]


def _judge_outputs(whole: SideBySide, outcome: Check) -> None:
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
        causes = (s for s in whole.differences.upstream([tensor]) if s.differs or s.has_exemptions)
        outcome.suspects += [suspect for s in causes for suspect in s.suspects(clause)]
