"""Evaluates with numpy the ops that it computes exactly: data movement and shape arithmetic."""

from collections.abc import Callable, Sequence

import numpy as np

from tflite_post.ir import Array, Op, is_static
from tflite_post.ops import kinds
from tflite_post.ops.operands import EXACT_LIMIT, entries, ints, slice_index

REARRANGING = kinds.RESHAPES | kinds.kinds(
    """BROADCAST_TO CONCATENATION FILL GATHER PACK SLICE SPLIT SPLIT_V STRIDED_SLICE TILE
    TRANSPOSE UNPACK"""
)
_ON_SIZES: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "CAST": np.asarray,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "SUB": np.subtract,
}
ON_SHAPES = REARRANGING | _ON_SIZES.keys() | {"SHAPE", "RANK", "REDUCE_PROD", "BROADCAST_ARGS"}


def rearrange(op: Op, values: Sequence[Array]) -> list[Array] | None:
    """The outputs of a REARRANGING op with static outputs, given a value for each input."""
    kind, x = op.kind, values[kinds.data_position(op.kind)]
    shapes = [tensor.shape or () for tensor in op.outputs]
    if kind in kinds.RESHAPES:
        return [x.reshape(shapes[0])]
    if kind in ("BROADCAST_TO", "FILL"):
        return [np.broadcast_to(x, shapes[0])]
    if kind in ("CONCATENATION", "PACK"):
        if any(tensor.encoding != op.out.encoding for tensor in op.operands):
            return None  # the uint8 kernel rescales
        return [(np.stack if kind == "PACK" else np.concatenate)(values, op.options["axis"])]
    if kind == "UNPACK":
        return list(map(np.asarray, np.moveaxis(x, op.options["axis"], 0)))
    if kind in ("SLICE", "STRIDED_SLICE"):
        index = slice_index(op, x.ndim)
        return None if index is None else [np.asarray(x[index])]
    operand = ints(op.input({"SPLIT": 0, "SPLIT_V": 2}.get(kind, 1)))
    if operand is None:
        return None
    if kind in ("SPLIT", "SPLIT_V"):
        return np.split(
            x, np.cumsum([shape[operand[0]] for shape in shapes[:-1]], dtype=int), operand[0]
        )
    if kind != "GATHER":
        return [x.transpose(operand) if kind == "TRANSPOSE" else np.tile(x, operand)]
    axis = op.options["axis"]
    if op.options["batch_dims"] or not all(0 <= at < x.shape[axis] for at in operand):
        return None
    return [np.take(x, operand, axis).reshape(shapes[0])]


def shape_arithmetic(op: Op, values: Sequence[Array | None] | None = None) -> list[Array] | None:
    """What is known of the small integer outputs of an op in ON_SHAPES; NaN is unknown."""
    if op.options.get("fused_activation_function"):
        return None
    if op.kind in ("SHAPE", "RANK"):
        if (shape := op.input(0).shape) is None:
            return None
        known = np.array([np.nan if size == -1 else size for size in shape], float)
        return [known if op.kind == "SHAPE" else np.array(float(len(shape)))]
    given = [value for value in values or map(entries, op.operands) if value is not None]
    if len(given) != len(op.inputs) or not all(is_static(out.shape) for out in op.outputs):
        return None
    if op.kind in REARRANGING:
        return rearrange(op, given)
    with np.errstate(all="ignore"):
        if op.kind == "REDUCE_PROD":
            axes = {axis % given[0].ndim for axis in ints(op.input(1)) or () if given[0].ndim}
            result = given[0].prod(tuple(axes)).reshape(op.out.shape or ())
        elif op.kind == "BROADCAST_ARGS":
            left, right = (np.r_[np.ones(max(map(len, given)) - len(v)), v] for v in given)
            result = np.where(left == 1, right, left)
        else:
            result = _ON_SIZES[op.kind](*given)
    low, high = op.out.dtype.limits
    fits = (max(low, -EXACT_LIMIT) <= result) & (result <= min(high, EXACT_LIMIT))
    return [np.where(fits, result, np.nan)]
