"""How far apart results, constants and top-1 classes may be."""

import sys

import numpy as np

from tflite_post.analysis.weights import is_weight, unpacks
from tflite_post.ir import Op, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.quantization import to_real
from tflite_post.rewrite import Fidelity
from tflite_post.validate.inputs.lookups import LOOKUPS, stored_weight, weight_key
from tflite_post.validate.measure import Top1, coarser, measure
from tflite_post.validate.pairing.regions import Region
from tflite_post.validate.verdict import Gap, Limits

RELATIVE_TOLERANCE = {Fidelity.EXACT: 0.0, Fidelity.ROUNDING: 1e-4, Fidelity.LOSSY: 0.03}
"""Of a float tensor's peak. When lossy, it is also the share of a quantized tensor's range."""

_MANY_FLIPS = 8  # chance does not flip this many near ties while it keeps none
_FEW_STEPS = 2
_GROSS = 0.5  # the share of its peak that limits a tensor which uses little of its range


def worst_excess(region: Region, limits: Limits) -> Gap | None:
    """The largest gap beyond the tolerance.

    Each run counts by its own peak, so that a loud one hides no fault in the others, but by no
    less than the median peak, since terms that cancel leave their rounding error behind.
    """
    if not region.differs:
        return None
    peaks = sorted(gap.peak for gap in region.gaps if gap.peak) or [0.0]
    usual = peaks[len(peaks) // 2]
    excesses = (g for g in region.gaps if not _is_tolerable(g, max(g.peak, usual), region, limits))
    return max(excesses, key=lambda gap: gap.relative, default=None)


def fails_at_any_peak(region: Region, limits: Limits) -> bool:
    """Whether no further run, however loud, could bring the region within its tolerance."""
    return not all(_is_tolerable(gap, sys.float_info.max, region, limits) for gap in region.gaps)


def _is_tolerable(gap: Gap, peak: float, region: Region, limits: Limits) -> bool:
    a, b, fidelity = region.a, region.b, region.fidelity
    rtol = limits.rtol
    if rtol is None:
        rtol = RELATIVE_TOLERANCE[fidelity] if gap.steps is None and _rounds(a) else 0
    if gap.error <= (limits.atol or 0) + rtol * peak:
        return True
    if gap.steps is None:
        return False
    if limits.steps is not None:
        return gap.steps <= limits.steps
    if fidelity is Fidelity.LOSSY:
        levels = 1 << (coarser(a, b) or a).dtype.bits
        is_gross = gap.steps > _FEW_STEPS and gap.error > _GROSS * peak
        return gap.steps <= RELATIVE_TOLERANCE[fidelity] * levels and not is_gross
    narrows = a.is_quantized and b.is_quantized and b.dtype.bits < a.dtype.bits
    return gap.steps <= narrows  # the kernels round a tie either way


def _rounds(tensor: Tensor) -> bool:
    """Whether its type has rounding error. Plain integers have none."""
    return tensor.dtype.is_float or "complex" in tensor.dtype.label


def changed_constant(region: Region, limits: Limits) -> Gap | None:
    """Where the same ops read the same tensors, a constant that differs beyond the tolerance.

    Constants of several ops may make up for each other, so those are left to the runs.
    """
    changes = _constant_changes(region) if region.was_run else []
    if len({op for op, _, _, _ in changes}) != 1:
        return None
    is_loose = region.fidelity is Fidelity.LOSSY or limits != Limits()
    rtol = RELATIVE_TOLERANCE[region.fidelity] if limits.rtol is None else limits.rtol
    for op, position, a, b in changes:
        # The runs reached this change, and a wide tolerance applies to results, not constants.
        if is_loose and region.differs and (op.kind not in LOOKUPS or region.was_swept):
            continue
        if _holds_data(op, position) and (gap := _gap(a, b)):
            peak = max(gap.peak, _output_peak(region, op, position))
            is_real = a.dtype.is_float or a.is_quantized
            if gap.error > (limits.atol or 0) + rtol * peak * is_real:
                return gap
    return None


def _constant_changes(region: Region) -> list[tuple[Op, int, Tensor, Tensor]]:
    """Each as an op of the original, a position and both constants. Empty if more has changed."""
    ours, theirs = (
        [op for op in ops if not (unpacks(op) and is_weight(op.out))]
        for ops in (region.ops_a, region.ops_b)
    )
    if len(ours) != len(theirs):
        return []
    old_ops = dict(zip(theirs, ours, strict=True))
    changes = []
    for new, old in old_ops.items():
        if (old.kind, old.options, len(old.inputs)) != (new.kind, new.options, len(new.inputs)):
            return []
        for position, (a, b) in enumerate(zip(old.inputs, new.inputs, strict=True)):
            if a and b and is_weight(a) and is_weight(b):
                if weight_key(a) != weight_key(b):
                    changes.append((old, position, stored_weight(a), stored_weight(b)))
            elif a and b:
                is_inner = b.producer and a.producer and old_ops.get(b.producer) is a.producer
                if not (is_inner or region.pair.counterparts.get(b) is a):
                    return []
            elif a is not b:
                return []
    return changes


def _holds_data(op: Op, position: int) -> bool:
    """An axis or a shape is no data: it has several spellings, and every run tests it."""
    tensor = op.input(position)
    if tensor.dtype.is_float or tensor.is_quantized:
        return True
    is_table = position == (LOOKUPS.get(op.kind) or (kinds.data_position(op.kind),))[0]
    return is_table or op.kind in kinds.ELEMENTWISE or op.kind in ("SELECT", "CONCATENATION")


def _gap(a: Tensor, b: Tensor) -> Gap | None:
    if a.value is None or b.value is None or a.extras.details or b.extras.details:
        return None
    try:
        ours, theirs = np.broadcast_arrays(to_real(a.value, a), to_real(b.value, b))
    except ValueError:
        return None
    plain = Tensor(a.dtype, None, name=b.name or a.name or "a constant")
    return measure(plain, ours, plain, theirs)


def _output_peak(region: Region, op: Op, position: int) -> float:
    """A constant that is added counts by the size of the sum."""
    is_bias = op.kind in kinds.LINEAR and position == kinds.bias_position(op.kind)
    if not (is_bias or op.kind in ("ADD", "SUB")):
        return 0
    return max((gap.peak for gap in region.gaps), default=0)


def is_top1_lost(top1: Top1) -> bool:
    """Whether no sample keeps its class, and ties do not account for that."""
    margins = np.concatenate(top1.margins)
    flips = np.sum(margins > RELATIVE_TOLERANCE[Fidelity.ROUNDING])
    has_clear_flip = np.any(margins > RELATIVE_TOLERANCE[Fidelity.LOSSY])
    return not any(top1.shares) and bool(has_clear_flip or flips >= _MANY_FLIPS)
