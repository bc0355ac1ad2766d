"""How far apart the two ends of a stretch may be."""

from __future__ import annotations

from tflite_post.ir import Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.validate.differences import Stretch
from tflite_post.validate.measure import coarser
from tflite_post.validate.verdict import Gap, Limits

RELATIVE_TOLERANCE = {Fidelity.EXACT: 0.0, Fidelity.ROUNDING: 1e-4, Fidelity.LOSSY: 0.03}
"""Of a float tensor's peak. When lossy, it is also the share of a quantized tensor's range."""

_FEW_STEPS = 2
_GROSS = 0.5  # of the peak, for a tensor that uses little of its range


def worst_excess(stretch: Stretch, limits: Limits) -> Gap | None:
    """The largest gap beyond the tolerance.

    Each run counts by its own peak, so that a loud one hides no fault in the others, but by no
    less than the median peak, since terms that cancel leave their rounding error behind.
    """
    if not stretch.differs:
        return None
    peaks = sorted(gap.peak for gap in stretch.gaps if gap.peak) or [0.0]
    usual = peaks[len(peaks) // 2]
    excesses = (
        gap for gap in stretch.gaps if not _is_tolerable(gap, max(gap.peak, usual), stretch, limits)
    )
    return max(excesses, key=lambda gap: gap.relative, default=None)


def _is_tolerable(gap: Gap, peak: float, stretch: Stretch, limits: Limits) -> bool:
    a, b, fidelity = stretch.a, stretch.b, stretch.fidelity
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
    """Integers that stand for themselves do not."""
    return tensor.dtype.is_float or "complex" in tensor.dtype.label
