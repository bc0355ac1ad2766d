"""TensorFlow's ops in numpy, for the check, since no current wheel runs Flex models.

They follow TensorFlow's definitions, and know nothing of the builtin ops that replace them.
The tests hold them against TensorFlow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tflite_post.analysis.flex import PREFIX
from tflite_post.format.custom_options import read_attributes
from tflite_post.ir import Array, Op

Attributes = Mapping[str, Any]


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, _nonzero(y))) // y


def _nonzero(divisor: Array) -> Array:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise ValueError("integer division by zero")
    return divisor


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def list_difference(x: Array, y: Array) -> tuple[Array, Array]:
    kept = ~np.isin(x, y)
    return x[kept], np.flatnonzero(kept)


def _cumsum(given: Attributes, x: Array, axis: Array) -> Array:
    flip = (lambda v: np.flip(v, int(axis))) if given.get("reverse") else np.asarray
    return np.asarray(flip(np.cumsum(flip(x), int(axis))) - x * bool(given.get("exclusive")))


def _gather(given: Attributes, x: Array, indexes: Array, axis: Any = 0) -> Array:
    if given.get("batch_dims") or (indexes < 0).any():
        raise ValueError("an index is negative, or it has batch dimensions")
    return np.take(x, indexes, int(axis))


def _strided_slice(given: Attributes, x: Array, *bounds: Array) -> Array:
    index: list[Any] = []
    for bit, (begin, end, step) in enumerate(
        zip(*(bound.tolist() for bound in bounds), strict=True)
    ):
        names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        no_begin, no_end, ellipsis, new, shrink = (
            (given.get(f"{n}_mask") or 0) >> bit & 1 for n in names
        )
        taken = (
            begin if shrink else slice(None if no_begin else begin, None if no_end else end, step)
        )
        index.append(... if ellipsis else None if new else taken)
    return np.asarray(x[tuple(index)])


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda given, x, axes: function(
        x, tuple({a % x.ndim for a in axes.ravel().tolist()}), keepdims=bool(given.get("keep_dims"))
    )


_AS_IN_NUMPY = """Abs Ceil Cos Equal Exp Floor Greater Less Log Maximum Minimum Pad Reshape Shape
    Sin Sqrt Square Tanh Tile Transpose"""
_PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), np.add),
    **dict.fromkeys(("Cast", "Identity", "Snapshot", "StopGradient"), np.asarray),
    **dict.fromkeys(("Div", "RealDiv"), _divide),
    **{name: getattr(np, name.lower()) for name in _AS_IN_NUMPY.split()},
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf, [float]),
    "ExpandDims": lambda x, axis: np.expand_dims(x, axis.item()),
    "FloorDiv": lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // _nonzero(y),
    "FloorMod": lambda x, y: x % _nonzero(y),
    "GreaterEqual": np.greater_equal,
    "LessEqual": np.less_equal,
    "ListDiff": list_difference,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "Pow": np.power,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Round": np.rint,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Slice": lambda x, at, size: x[
        tuple(slice(a, None if n < 0 else a + n) for a, n in zip(at, size, strict=True))
    ],
    "Softmax": _softmax,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sub": np.subtract,
}
_WITH_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(np, name.lower())) for name in ("Max", "Mean", "Min", "Sum")},
    **dict.fromkeys(("Gather", "GatherV2"), _gather),
    "BiasAdd": lambda given, x, b: (
        x + b.reshape(-1, *[1] * (x.ndim - 2) * (given.get("data_format") == "NCHW"))
    ),
    "Cumsum": _cumsum,
    "LeakyRelu": lambda given, x: np.where(x > 0, x, x * np.float32(given.get("alpha", 0.2))),
    "MatMul": lambda given, a, b: (
        (a.T if given.get("transpose_a") else a) @ (b.T if given.get("transpose_b") else b)
    ),
    "Pack": lambda given, *parts: np.stack(parts, given.get("axis") or 0),
    "Squeeze": lambda given, x: np.squeeze(x, given.get("squeeze_dims") or None),
    "StridedSlice": _strided_slice,
}


def _compute(op: Op, *values: Array) -> Any:
    name = op.kind.removeprefix(PREFIX)
    if name in _PLAIN:
        return _PLAIN[name](*values)
    return _WITH_ATTRIBUTES[name](read_attributes(op.extras.custom_options), *values)


KERNELS = {PREFIX + name: _compute for name in (*_PLAIN, *_WITH_ATTRIBUTES)}
