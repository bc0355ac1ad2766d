"""How far apart two tensors are."""

import numpy as np

from tflite_post.ir import Array, Shape, Tensor
from tflite_post.ops.quantization import is_per_tensor, real_range, to_real, to_stored
from tflite_post.validate.verdict import Gap

_MASK = -1e8  # what a model adds to hide an element from a softmax is at most this
_MASK_PRECISION = 1e-4
_HUGE = 1e37  # such as the largest float, at which some kernels clamp an overflow


def convert(value: Array, source: Tensor, target: Tensor) -> Array:
    """The same real numbers, as `target` stores them."""
    value = _laid_out(value, source, target)
    if source.encoding == target.encoding:
        return value
    return to_stored(to_real(value, source), target)


def _laid_out(value: Array, source: Tensor, target: Tensor) -> Array:
    if source.perm == target.perm or value.ndim != len(source.perm or target.perm):
        return value
    return value.transpose(target.perm or np.argsort(source.perm))


def coarser(a: Tensor, b: Tensor) -> Tensor | None:
    """Of two tensors of different types, the quantized one whose values the other can hold."""
    quantized = [tensor for tensor in (a, b) if tensor.is_quantized]
    if a.dtype is b.dtype or not quantized:
        return None
    return min(quantized, key=lambda tensor: tensor.dtype.bits)


def fits(sizes: Shape, declared: Shape) -> bool:
    """Whether a shape with dynamic axes allows these sizes."""
    pairs = zip(sizes, declared, strict=True)
    return len(sizes) == len(declared) and all(allowed in (size, -1) for size, allowed in pairs)


def is_informative(value: Array, exempt: Array | None = None) -> bool:
    """Whether a wrong computation could show in this result."""
    if not value.size:
        return True
    if exempt is not None and exempt.all():
        return False
    return value.dtype.kind != "f" or bool(np.isfinite(value.flat[0]) or np.isfinite(value).any())


def are_finite(value: Array) -> Array:
    """For each element. The largest float is not: it is what some kernels make of infinity."""
    if value.dtype.kind != "f":
        return np.ones(value.shape, bool)
    return np.asarray(np.abs(value) < np.finfo(value.dtype).max)


def measure(a: Tensor, ours: Array, b: Tensor, theirs: Array, exempt: Array | None = None) -> Gap:
    """The gap between the value of `a` and that of `b`, other than at `exempt` elements."""
    name = b.name or a.name or f"#{a.origin}"
    if b.perm:
        theirs, b = _laid_out(theirs, b, a), b.like()
    if ours.shape != theirs.shape:
        return Gap(name, np.inf, shapes=(ours.shape, theirs.shape))
    grid = coarser(a, b) or a
    if b.is_quantized and ours.dtype.kind == "f" and (nans := np.isnan(ours)).any():
        ours = np.where(nans, to_real(theirs, b), ours)  # no integer stands for NaN
    if coarser(a, b) and _mostly_holds(grid, to_real(ours, a)):
        ours, theirs, a, b = convert(ours, a, grid), convert(theirs, b, grid), grid, grid
    if a.encoding == b.encoding and np.array_equal(ours, theirs):
        return Gap(name, steps=0 if a.is_quantized else None)
    if ours.dtype.kind not in "biufc" or theirs.dtype.kind not in "biufc":
        return Gap(name, np.inf)

    ours, theirs = _comparable(to_real(ours, a)), _comparable(to_real(theirs, b))
    error, peak = _error_and_peak(ours, theirs, exempt)
    return Gap(name, error, peak, _steps(error, grid))


def _mostly_holds(grid: Tensor, real: Array) -> bool:
    """A narrower type may cut off outliers, but not the bulk of a tensor."""
    if not is_per_tensor(grid) or real.dtype.kind != "f":
        return True
    low, high = real_range(grid)
    margin = (high - low) / 100
    return bool(2 * np.count_nonzero((real < low - margin) | (real > high + margin)) <= real.size)


def _error_and_peak(ours: Array, theirs: Array, exempt: Array | None) -> tuple[float, float]:
    errors, magnitudes = np.abs(ours - theirs), np.abs(ours)
    if exempt is not None:
        errors[exempt.reshape(errors.shape)] = 0
    error, peak = float(errors.max(initial=0)), float(magnitudes.max(initial=0))
    if error < _HUGE and peak < -_MASK:
        return error, peak

    errors[np.isnan(errors)] = np.inf
    errors[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
    # The size of a mask or an overflow would drown all error in the other elements.
    counted = magnitudes < _HUGE
    masked = ours.real <= _MASK
    if 0 < magnitudes.max(initial=0, where=counted & ~masked) < -_MASK * _MASK_PRECISION:
        counted &= ~masked
    errors[~counted & np.isfinite(errors) & (errors <= _MASK_PRECISION * magnitudes)] = 0
    return float(errors.max(initial=0)), float(magnitudes.max(initial=0, where=counted))


def _steps(error: float, grid: Tensor) -> int | None:
    if grid.quant is None or not grid.is_quantized or not 0 < grid.quant.scale < np.inf:
        return None
    return None if error == np.inf else int(np.ceil(error / grid.quant.scale - 1e-4))


def _comparable(value: Array) -> Array:
    value = np.atleast_1d(value)
    if value.dtype.kind == "f":
        return value.astype(np.promote_types(value.dtype, "f4"), copy=False)
    return value if value.dtype.kind == "c" else value.astype(np.longdouble)


class Top1:
    """How often two models pick the same class, along the last axis of one output."""

    def __init__(self) -> None:
        self.shares: list[float] = []  # for each sample, the share of its rows that agree
        self.margins: list[Array] = []  # how far the original ranks the other's class behind

    def add(self, scores: Tensor, ours: Array, theirs: Array) -> None:
        choice = theirs.argmax(-1)
        self.shares.append(float(np.mean(ours.argmax(-1) == choice)))
        real = to_real(ours, scores).astype(np.float64)
        margin = real.max(-1) - np.take_along_axis(real, choice[..., None], -1)[..., 0]
        step = scores.quant.scale if scores.quant and scores.is_quantized else 0
        self.margins.append(np.ravel((margin - step) / np.abs(real).max()))
