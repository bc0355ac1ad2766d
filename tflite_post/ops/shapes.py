"""What shape rules are built from. A size of -1 is unknown."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

from tflite_post.ir import Op, Shape
from tflite_post.ops.opdef import ShapeRule, Shapes
from tflite_post.ops.operands import axis_of, ints, sizes


@lru_cache(256)
def broadcast(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape != result:
            pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
            result = tuple(b if a == 1 else a if b == 1 else agree(a, b) for a, b in pairs)[::-1]
    return result


def agree(*candidates: int) -> int:
    """The size that all of these must be."""
    known = set(candidates) - {-1}
    if len(known) > 1:
        raise ValueError(f"the sizes {' and '.join(map(str, sorted(known)))} must be equal")
    return known.pop() if known else -1


def product(factors: Sequence[int]) -> int:
    return -1 if -1 in factors else math.prod(factors)


def total(terms: Sequence[int]) -> int:
    return -1 if -1 in terms else sum(terms)


def quotient(size: int, parts: int) -> int:
    if size != -1 and size % parts:
        raise ValueError(f"{size} does not divide by {parts}")
    return -1 if size == -1 else size // parts


def with_axis(shape: Shape, axis: int, *replacement: int) -> Shape:
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


def insert_axis(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def unknown_sizes(shape: Shape) -> Shape:
    return (-1,) * len(shape)


def size_from(op: Op, position: int) -> int:
    """The size that a scalar input holds, or -1."""
    return (ints(op.input(position)) or [-1])[0]


def same_shape(op: Op, shapes: Shapes) -> Shape:
    (shape,) = shapes
    return shape


def like_first(op: Op, shapes: Shapes) -> Shape:
    return shapes[0]


def sized_by(position: int) -> ShapeRule:
    """The rule of an op that takes the shape of its output as an input."""
    return lambda op, shapes: sizes(op.input(position))
