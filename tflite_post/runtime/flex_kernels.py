"""TensorFlow's ops in numpy, for the check, since no current wheel runs Flex models.

They follow TensorFlow's definitions, and know nothing of the builtin ops that replace them.
The tests hold them against TensorFlow.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tflite_post.format.custom_options import read_attributes
from tflite_post.ir import Array, Op
from tflite_post.ops.flex import PREFIX
from tflite_post.ops.operands import axis_of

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


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _slice(x: Array, begins: Array, sizes: Array) -> Array:
    ends = np.where(sizes == -1, x.shape, begins.astype(np.int64) + sizes)
    if not ((begins >= 0) & (begins <= ends) & (ends <= x.shape)).all():
        raise ValueError("its bounds do not fit its input")
    return x[tuple(map(slice, begins, ends))]


def _reshape(x: Array, sizes: Array) -> Array:
    if (sizes < -1).any():
        raise ValueError("a size is negative")
    return x.reshape(sizes)


def _bias_add(given: Attributes, x: Array, bias: Array) -> Array:
    later_axes = x.ndim - 2 if given.get("data_format") == "NCHW" else 0
    return np.asarray(x + bias.reshape(-1, *[1] * later_axes))


def _matmul(given: Attributes, a: Array, b: Array) -> Array:
    if given.get("transpose_a") or given.get("adj_x"):
        a = a.swapaxes(-1, -2)
    if given.get("transpose_b") or given.get("adj_y"):
        b = b.swapaxes(-1, -2)
    return np.asarray(a @ b)


def _cumsum(given: Attributes, x: Array, axis: Array) -> Array:
    if given.get("reverse"):
        forwards = {**given, "reverse": False}
        return np.flip(_cumsum(forwards, np.flip(x, int(axis)), axis), int(axis))
    sums = np.cumsum(x, int(axis))
    if given.get("exclusive"):
        sums = np.delete(np.insert(sums, 0, 0, int(axis)), -1, int(axis))
    return sums


def _gather(given: Attributes, x: Array, indexes: Array, axis: Any = 0) -> Array:
    if given.get("batch_dims") or (indexes < 0).any():
        raise ValueError("an index is negative, or it has batch dimensions")
    return np.take(x, indexes, int(axis))


def _strided_slice(given: Attributes, x: Array, *bounds: Array) -> Array:
    def item(bit: int, begin: int, end: int, step: int) -> Any:
        def has(mask: str) -> bool:
            return bool(given.get(f"{mask}_mask", 0) >> bit & 1)

        if has("ellipsis"):
            return ...
        if has("new_axis"):
            return None
        if has("shrink_axis") and step <= 0:
            raise ValueError("it takes one cell, with a stride that is not positive")
        if has("shrink_axis"):
            return begin
        return slice(None if has("begin") else begin, None if has("end") else end, step)

    triples = zip(*(bound.tolist() for bound in bounds), strict=True)
    return np.asarray(x[tuple(item(bit, *triple) for bit, triple in enumerate(triples))])


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(given: Attributes, x: Array, axes: Array) -> Any:
        distinct = {axis_of(axis, x.ndim) for axis in axes.ravel().tolist()}
        return function(x, tuple(distinct), keepdims=bool(given.get("keep_dims")))

    return reduce


_REDUCTIONS = ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
_AS_IN_NUMPY = """Abs Ceil Cos Equal Exp Floor Greater Less Log Maximum Minimum Pad Shape
    Sign Sin Sqrt Square Tanh Tile Transpose"""
_PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), np.add),
    **dict.fromkeys(("Cast", "Identity", "Snapshot", "StopGradient"), np.asarray),
    **dict.fromkeys(("Div", "RealDiv"), _divide),
    **{name: getattr(np, name.lower()) for name in _AS_IN_NUMPY.split()},
    "Atan2": np.arctan2,
    "BroadcastTo": np.broadcast_to,
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf, [float]),
    "ExpandDims": lambda x, axis: np.expand_dims(x, axis.item()),
    "FloorDiv": lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // _nonzero(y),
    "FloorMod": lambda x, y: x % _nonzero(y),
    "GreaterEqual": np.greater_equal,
    "LessEqual": np.less_equal,
    "ListDiff": list_difference,
    "LogSoftmax": _log_softmax,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "PadV2": lambda x, amounts, fill: np.pad(x, amounts, constant_values=fill),
    "Pow": np.power,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Reshape": _reshape,
    "Round": np.rint,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Slice": _slice,
    "Softmax": _softmax,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sub": np.subtract,
    "ZerosLike": np.zeros_like,
}
_WITH_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(np, name.lower())) for name in _REDUCTIONS},
    **dict.fromkeys(("Gather", "GatherV2"), _gather),
    **dict.fromkeys(("BatchMatMulV2", "MatMul"), _matmul),
    "BiasAdd": _bias_add,
    "Cumsum": _cumsum,
    "LeakyRelu": lambda given, x: np.where(x > 0, x, x * np.float32(given.get("alpha", 0.2))),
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
