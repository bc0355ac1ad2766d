"""How far apart two tensors are, and how far they may be."""

from __future__ import annotations

import numpy as np

from tflite_post.analysis.quantization import to_real, to_stored
from tflite_post.ir import Array, Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.validate.verdict import Gap, Limits

RELATIVE_TOLERANCE = {Fidelity.EXACT: 0.0, Fidelity.ROUNDING: 1e-4, Fidelity.LOSSY: 0.03}
"""Of a float tensor's peak. When lossy, it is also the share of a quantized tensor's range."""

OVERFLOWED = 1e37
"""Some kernels turn infinity into the largest float, so all from here on count as one."""


def convert(value: Array, source: Tensor, target: Tensor) -> Array:
    """The same real numbers, as `target` stores them."""
    if source.encoding == target.encoding:
        return value
    return to_stored(to_real(value, source), target)


def coarser(a: Tensor, b: Tensor) -> Tensor | None:
    """Of two tensors of different types, the quantized one whose values the other can hold."""
    quantized = [tensor for tensor in (a, b) if tensor.is_quantized]
    if a.dtype is b.dtype or not quantized:
        return None
    return min(quantized, key=lambda tensor: tensor.dtype.bits)


def is_informative(value: Array) -> bool:
    """Whether a wrong computation could show in this result."""
    return (
        value.dtype.kind != "f"
        or not value.size
        or bool(np.isfinite(value.flat[0]) or np.isfinite(value).any())
    )


def tamed(value: Array | None) -> Array | None:
    """Kernels disagree on what a clamp makes of NaN or infinity, so no stretch is given any."""
    if value is None or value.dtype != np.float32:
        return value
    return np.asarray(np.nan_to_num(value, posinf=1e30, neginf=-1e30))


def measure(a: Tensor, ours: Array, b: Tensor, theirs: Array, excused: Array | None = None) -> Gap:
    """The gap between the value of `a` and that of `b`, other than at `excused` elements."""
    name = b.name or a.name or f"#{a.origin}"
    if ours.shape != theirs.shape:
        return Gap(f"{name}', which has shape {list(theirs.shape)} for '{list(ours.shape)}", np.inf)
    if common := coarser(a, b):
        ours, theirs, a, b = convert(ours, a, common), convert(theirs, b, common), common, common
    if a.encoding == b.encoding and np.array_equal(ours, theirs):
        return Gap(name, steps=0 if a.is_quantized else None)
    if ours.dtype.kind not in "biufc" or theirs.dtype.kind not in "biufc":
        return Gap(name, np.inf)

    ours, theirs = _comparable(to_real(ours, a)), _comparable(to_real(theirs, b))
    with np.errstate(all="ignore"):
        errors = np.where(ours == theirs, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf))
    errors[np.isnan(ours) & np.isnan(theirs)] = 0
    if excused is not None:
        errors[excused.reshape(errors.shape)] = 0
    error = float(errors.max(initial=0))
    magnitudes = np.abs(ours)
    peak = float(magnitudes.max(initial=0, where=magnitudes < OVERFLOWED))
    if a.quant is None or not a.is_quantized or not 0 < a.quant.scale < np.inf or error == np.inf:
        return Gap(name, error, peak)
    return Gap(name, error, peak, int(np.ceil(error / a.quant.scale - 1e-4)))


def _comparable(value: Array) -> Array:
    if value.dtype.kind == "f":
        return np.atleast_1d(
            np.clip(value.astype(np.promote_types(value.dtype, "f4")), -OVERFLOWED, OVERFLOWED)
        )
    return np.atleast_1d(value if value.dtype.kind == "c" else value.astype(np.longdouble))


def is_tolerable(gap: Gap, a: Tensor, b: Tensor, fidelity: Fidelity, limits: Limits) -> bool:
    rtol = RELATIVE_TOLERANCE[fidelity] if limits.rtol is None else limits.rtol
    if gap.steps is None:
        if not a.dtype.is_float and "complex" not in a.dtype.label:
            rtol = limits.rtol or 0  # integers that stand for themselves
        return gap.error <= (limits.atol or 0) + rtol * gap.peak
    if gap.error <= (limits.atol or 0) + (limits.rtol or 0) * gap.peak:
        return True
    if limits.steps is not None:
        return gap.steps <= limits.steps
    if fidelity is Fidelity.LOSSY:
        return gap.steps <= RELATIVE_TOLERANCE[fidelity] * (1 << (coarser(a, b) or a).dtype.bits)
    narrows = a.is_quantized and b.is_quantized and b.dtype.bits < a.dtype.bits
    return gap.steps <= narrows  # the kernels round a tie either way
