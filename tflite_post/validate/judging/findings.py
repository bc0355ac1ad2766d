"""Turns what the runs found into faults, and into sentences on what was checked."""

import math
from collections.abc import Callable, Sequence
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
    """Judge what the runs showed, and also changed constants and regions that did not run."""
    was_stopped = bool(outcome.faults)
    regions = [region for differences in found for region in differences.regions]
    ran = [region for region in regions if region.was_run]

    def other_fault(region: Region) -> Finding | None:
        if gap := changed_constant(region, limits):
            return _difference(region, gap)
        if not was_stopped and (omission := _omission(region)):
            if _had_to_run(region, nothing_ran=not ran):
                return omission
            outcome.left_out.append(omission.sentence)
        return None

    judge_region_runs(found, limits, outcome, other_fault)
    if was_stopped:
        return
    summary = f"{len(ran)} of {len(regions)} changed regions were run. All other ops"
    outcome.checked.append(f"{summary if regions else 'All ops'} are as they were.")
    if any(has_stand_in_kernel(op) for region in ran for op in (*region.ops_a, *region.ops_b)):
        outcome.checked.append(_OWN_KERNELS)


def judge_region_runs(
    found: Sequence[Differences],
    limits: Limits,
    outcome: Check,
    other_fault: Callable[[Region], Finding | None] = lambda _: None,
) -> None:
    """The faults of regions are listed first, since they name a tensor and a rule."""
    faults = []
    for differences in found:
        for region in differences.regions:
            if region.differs:
                differences.inherit_rounding(region)
                outcome.gaps.append(max(region.gaps, key=lambda gap: gap.relative))
            if fault := fault_of(region, limits) or other_fault(region):
                faults.append(fault.sentence)
                outcome.suspects += region.suspects(fault.clause)
    outcome.faults[:0] = faults


def fault_of(region: Region, limits: Limits) -> Finding | None:
    if gap := worst_excess(region, limits):
        return _difference(region, gap)
    return _not_run(region) if region.is_broken else None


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


def _had_to_run(region: Region, nothing_ran: bool) -> bool:
    """Whether it is a fault that it did not run: a rule touched it, or its weights differ."""
    if region.pair.touched is not None:
        return bool(region.rules)
    return nothing_ran or region.has_same_kinds or bool(changed_lookups(region))


def _not_run(region: Region) -> Finding:
    sentence = f"{_subject(region)}, and was not run: {region.why_not_run}."
    return Finding(sentence, f"the check could not run it: {region.why_not_run}")


def _subject(region: Region) -> str:
    return f"{region.b.producer or repr(region.b.name)} changed{_blame(region)}"


def _blame(region: Region) -> str:
    return f", rewritten by {', '.join(region.rules)}" if region.rules else ""


def judge_whole_runs(runs: list[SideBySide], found: list[Differences], outcome: Check) -> None:
    for whole in runs:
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
    if shares := [share for w in runs for top1 in w.top1.values() for share in top1.shares]:
        outcome.top1_agreement = sum(shares) / len(shares)


def _judge_divergences(whole: SideBySide, found: Sequence[Differences], outcome: Check) -> None:
    for gap, callees in whole.divergences.values():
        inner = [r for each in found if each.pair.b in callees for r in each.regions]
        if not any(region.differs or region.has_exemptions for region in inner):
            outcome.faults.append(f"They differ by {gap}, though no changed region before it does.")
            clause = f"the result differed by {gap}"
            outcome.suspects += [suspect for r in inner for suspect in r.suspects(clause)]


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
        causes = (r for r in whole.differences.upstream([tensor]) if r.differs or r.has_exemptions)
        outcome.suspects += [suspect for r in causes for suspect in r.suspects(clause)]
