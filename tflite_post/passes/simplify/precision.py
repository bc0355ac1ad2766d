"""Guards against a fold that cancels, overflows or underflows where the original does not.

GPUs compute in float16 by default, so its range counts as well as that of float32.
"""

import numpy as np

from tflite_post.ir import Array
from tflite_post.rewrite import require

_FLOAT32, _FLOAT16 = np.finfo(np.float32), np.finfo(np.float16)
_MAX_SHIFT = 256  # as large as the mean of a pixel
_MAX_SCALED_SHIFT = 64  # beside the results of a layer, which are about 1
_MAX_WEIGHT_ERROR = 2e-3  # of an output channel's weights; four times that of a normal float16
_UNDERFLOWS = "a constant would lose its digits in float16, as on a GPU"


def as_float32(value: Array) -> Array:
    narrow = np.asarray(value, np.float32)
    peak = np.abs(value).max(initial=0)
    fits = np.isfinite(narrow).all() and not 0 < peak < _FLOAT32.tiny
    require(fits, "a constant would overflow or underflow float32")
    return narrow


def require_no_cancellation(shift: Array, scaled: Array) -> None:
    """For `(x + shift) * factor` as `x * factor + scaled`.

    A large shift most likely centres `x`, such as a timestamp, and does so without rounding. After
    the fold, two large terms are rounded first, and little is left of their difference.
    """
    is_small = np.abs(shift).max() <= _MAX_SHIFT and np.abs(scaled).max() <= _MAX_SCALED_SHIFT
    require(is_small, "a large shift would cancel only after the rounding")


def require_no_overflow(new: Array, *old: Array) -> None:
    def overflows(value: Array) -> bool:
        return bool(max(value.max(), -value.min()) > _FLOAT16.max)

    fits = not overflows(new) or any(map(overflows, old))
    require(fits, "a constant would overflow float16, as on a GPU")


def require_normal_factor(new: Array, *old: Array) -> None:
    """The factor `new`, which replaces all of `old`, must fit float16 as well as they did."""

    def is_subnormal(value: Array) -> Array:
        return np.asarray((value != 0) & (np.abs(value) < _FLOAT16.tiny))

    require_no_overflow(new, *old)
    was_subnormal = np.any(np.broadcast_arrays(*map(is_subnormal, old)), axis=0)
    require(not (is_subnormal(new) & ~was_subnormal).any(), _UNDERFLOWS)


def require_normal_weights(weights: Array, factors: Array, summed_axes: tuple[int, ...]) -> None:
    """Near zero, float16 has steps of one size. A small factor makes them large for its weights."""
    sizes = np.abs(factors)
    if sizes.min() >= 1:
        return
    if sizes.ndim == weights.ndim and all(sizes.shape[axis] == 1 for axis in summed_axes):
        sizes = np.maximum(sizes, np.median(sizes))  # training leaves some output channels dead
    steps = np.where(sizes > 0, float(_FLOAT16.smallest_subnormal) / sizes, 0)
    errors = np.sqrt(np.broadcast_to(np.square(steps), weights.shape).sum(summed_axes) / 12)
    norms = np.sqrt(np.square(weights, dtype=np.float32).sum(summed_axes))
    # A channel whose own weights are that small has no digits to lose.
    usual = np.maximum(norms, np.median(norms))
    require((errors <= _MAX_WEIGHT_ERROR * usual).all() or not usual.any(), _UNDERFLOWS)
