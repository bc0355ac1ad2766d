"""Carrying a broadcast constant across reshapes and transposes, to see if it is per channel."""

import math

import numpy as np

from tflite_post.ir import Array, Shape, is_static
from tflite_post.rewrite import known, require
from tflite_post.views import Affine, Moves, Transpose

_NOT_PER_CHANNEL = "the constant varies along an axis other than the channels"
_MAX_ELEMENTS = 1 << 24


def before_moves(affine: Affine, moves: Moves, channels: int) -> list[Array]:
    """The scale and the shift for each channel, if `affine` were to come before `moves`."""
    moves.require_unshared()
    affine.require_same_shape()
    constants = (carried(c, moves, backward=True) for c in (affine.scale, affine.shift))
    return [per_channel(constant, channels) for constant in constants]


def carried(constant: Array, moves: Moves, backward: bool = False) -> Array:
    """The constant that does the same after these moves, or before them if `backward`."""
    for step in reversed(moves.steps) if backward else moves.steps:
        start, end = (step.after, step.before) if backward else (step.before, step.after)
        constant = compact(constant, len(start))
        if isinstance(step, Transpose):
            constant = constant.transpose(np.argsort(step.order) if backward else step.order)
        else:
            constant = reshaped(constant, start, end)
    return constant


def reshaped(constant: Array, start: Shape, end: Shape) -> Array:
    """Laid flat, a broadcast constant repeats. Its period has to fit the last axes of `end`."""
    constant = compact(constant, len(start))
    if constant.size == 1:
        return constant.reshape(())
    first = next(axis for axis, size in enumerate(constant.shape) if size > 1)
    require(is_static(start[first:]), _NOT_PER_CHANNEL)
    period = math.prod(start[first:])
    tails = (end[axis:] for axis in reversed(range(len(end))))
    tail = known(next((tail for tail in tails if _holds(tail, period)), None), _NOT_PER_CHANNEL)
    pattern = np.broadcast_to(constant.reshape(constant.shape[first:]), start[first:])
    return np.resize(pattern, tail)


def _holds(shape: Shape, period: int) -> bool:
    """Whether a pattern of this length repeats a whole number of times in `shape`."""
    size = math.prod(shape)
    return is_static(shape) and 0 < size < _MAX_ELEMENTS and size % period == 0


def compact(constant: Array, rank: int) -> Array:
    """With `rank` axes, and size 1 along each where it does not vary."""
    constant = constant.reshape((1,) * (rank - constant.ndim) + constant.shape)
    for axis, size in enumerate(constant.shape):
        if size > 1 and (constant == (first := constant.take([0], axis))).all():
            constant = first
    return constant


def per_channel(constant: Array, count: int) -> Array:
    """One number for each position along the last axis."""
    constant = compact(constant, max(constant.ndim, 1))
    vector = constant.ravel() if constant.size == constant.shape[-1] else None
    return np.broadcast_to(known(vector, _NOT_PER_CHANNEL), count)
