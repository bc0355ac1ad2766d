"""Select-TF ops that have a builtin equivalent, and under which conditions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tflite_post.format.custom_options import read_attributes
from tflite_post.format.leaves import default_options
from tflite_post.ir import CUSTOM, NO_OPTIONS, DType, Op, Options, Shape
from tflite_post.ops.opdef import OPS, Shapes, define
from tflite_post.ops.operands import ints

PREFIX = f"{CUSTOM}Flex"
IDENTITIES = frozenset(PREFIX + name for name in ("Identity", "Snapshot", "StopGradient"))
ERF, LIST_DIFF = f"{PREFIX}Erf", f"{PREFIX}ListDiff"


class Equivalent(NamedTuple):
    kind: str
    inputs: int | None  # None is any number
    types: str  # of the data, for which the builtin kernel agrees
    most_axes: int = 8  # where it broadcasts or moves data
    indexes: Sequence[int] = ()  # inputs that the builtin op takes as int32
    is_exact: bool = True  # on floats


class NoEquivalentError(ValueError):
    """The op is sound, but says something that the builtin op cannot."""


_FLOAT = "float32"
_NUMBERS = "float32 int32 int64"
_PLAIN = "float32 int8 uint8 int32 int64"
_ANY = f"{_PLAIN} bool"


def _function(kind: str) -> Equivalent:
    return Equivalent(kind, 1, _FLOAT, is_exact=False)


def _reduction(kind: str, types: str, is_exact: bool = True) -> Equivalent:
    return Equivalent(kind, 2, types, indexes=[1], is_exact=is_exact)


_BY_NAME = {
    "Abs": Equivalent("ABS", 1, "float32 int32"),
    "Add": Equivalent("ADD", 2, _NUMBERS, 5),
    "AddV2": Equivalent("ADD", 2, _NUMBERS, 5),
    "All": _reduction("REDUCE_ALL", "bool"),
    "Any": _reduction("REDUCE_ANY", "bool"),
    "Atan2": Equivalent("ATAN2", 2, _FLOAT, is_exact=False),
    "BatchMatMulV2": Equivalent("BATCH_MATMUL", 2, _FLOAT, 5, is_exact=False),
    "BiasAdd": Equivalent("ADD", 2, _NUMBERS, 5),
    "BroadcastTo": Equivalent("BROADCAST_TO", 2, _ANY, indexes=[1]),
    "Cast": Equivalent("CAST", 1, "float32 uint8 int32 int64 bool"),
    "Ceil": Equivalent("CEIL", 1, _FLOAT),
    "ConcatV2": Equivalent("CONCATENATION", None, _PLAIN),
    "Cos": _function("COS"),
    "Cumsum": Equivalent("CUMSUM", 2, "int32 int64", indexes=[1]),
    "Div": Equivalent("DIV", 2, "float32 int32", 5),
    "Elu": _function("ELU"),
    "Equal": Equivalent("EQUAL", 2, _NUMBERS, 4),
    "Exp": _function("EXP"),
    "ExpandDims": Equivalent("EXPAND_DIMS", 2, _ANY, indexes=[1]),
    "Floor": Equivalent("FLOOR", 1, _FLOAT),
    "FloorDiv": Equivalent("FLOOR_DIV", 2, "int32", 4),
    "FloorMod": Equivalent("FLOOR_MOD", 2, "int32 int64", 4),
    "Gather": Equivalent("GATHER", 2, _PLAIN),
    "GatherV2": Equivalent("GATHER", 3, _PLAIN),
    "Greater": Equivalent("GREATER", 2, _NUMBERS, 4),
    "GreaterEqual": Equivalent("GREATER_EQUAL", 2, _NUMBERS, 4),
    "LeakyRelu": Equivalent("LEAKY_RELU", 1, _FLOAT),
    "Less": Equivalent("LESS", 2, _NUMBERS, 4),
    "LessEqual": Equivalent("LESS_EQUAL", 2, _NUMBERS, 4),
    "Log": _function("LOG"),
    "LogSoftmax": _function("LOG_SOFTMAX"),
    "LogicalAnd": Equivalent("LOGICAL_AND", 2, "bool", 4),
    "LogicalNot": Equivalent("LOGICAL_NOT", 1, "bool"),
    "LogicalOr": Equivalent("LOGICAL_OR", 2, "bool", 4),
    "MatMul": Equivalent("BATCH_MATMUL", 2, _FLOAT, is_exact=False),
    "Max": _reduction("REDUCE_MAX", _NUMBERS),
    "Maximum": Equivalent("MAXIMUM", 2, _NUMBERS, 5),
    "Mean": _reduction("MEAN", _FLOAT, is_exact=False),
    "Min": _reduction("REDUCE_MIN", _NUMBERS),
    "Minimum": Equivalent("MINIMUM", 2, _NUMBERS, 5),
    "Mul": Equivalent("MUL", 2, _NUMBERS, 5),
    "Neg": Equivalent("NEG", 1, _NUMBERS),
    "NotEqual": Equivalent("NOT_EQUAL", 2, _NUMBERS, 4),
    "Pack": Equivalent("PACK", None, _PLAIN),
    "Pad": Equivalent("PAD", 2, _NUMBERS, 5, [1]),
    "PadV2": Equivalent("PADV2", 3, _NUMBERS, 5, [1]),
    "Pow": Equivalent("POW", 2, _FLOAT, 4, is_exact=False),
    "Prod": _reduction("REDUCE_PROD", _NUMBERS, is_exact=False),
    "RealDiv": Equivalent("DIV", 2, _FLOAT, 5),
    "Relu": Equivalent("RELU", 1, _FLOAT),
    "Relu6": Equivalent("RELU6", 1, _FLOAT),
    "Reshape": Equivalent("RESHAPE", 2, _ANY, indexes=[1]),
    "Round": Equivalent("ROUND", 1, _FLOAT),
    "Rsqrt": _function("RSQRT"),
    "SelectV2": Equivalent("SELECT_V2", 3, _NUMBERS, 5),
    "Shape": Equivalent("SHAPE", 1, _ANY),
    "Sigmoid": _function("LOGISTIC"),
    "Sign": Equivalent("SIGN", 1, "float32 int32"),
    "Sin": _function("SIN"),
    "Slice": Equivalent("SLICE", 3, _PLAIN, 5, [1, 2]),
    "Softmax": _function("SOFTMAX"),
    "Sqrt": _function("SQRT"),
    "Square": Equivalent("SQUARE", 1, _FLOAT),
    "SquaredDifference": Equivalent("SQUARED_DIFFERENCE", 2, "float32 int32", 4),
    "Squeeze": Equivalent("SQUEEZE", 1, _ANY),
    "StridedSlice": Equivalent("STRIDED_SLICE", 4, _PLAIN, 5, [1, 2, 3]),
    "Sub": Equivalent("SUB", 2, _NUMBERS, 5),
    "Sum": _reduction("SUM", _NUMBERS, is_exact=False),
    "Tanh": _function("TANH"),
    "Tile": Equivalent("TILE", 2, "float32 uint8 int32 int64 bool"),
    "Transpose": Equivalent("TRANSPOSE", 2, _PLAIN, 6, [1]),
    "ZerosLike": Equivalent("ZEROS_LIKE", 1, _NUMBERS),
}
EQUIVALENTS = {PREFIX + name: found for name, found in _BY_NAME.items()}

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_INTEGERS = ("adj_x", "adj_y", "axis", "batch_dims", "exclusive", "keep_dims", "reverse", *_MASKS)
_DEFAULTS = {**dict.fromkeys(_INTEGERS, 0), "alpha": 0.2, "squeeze_dims": ()}
"""TensorFlow's, for the attributes that builtin options have too."""
_OPTION_NAMES = {"transpose_a": "adj_x", "transpose_b": "adj_y"}


def as_builtin(op: Op) -> Op:
    """The builtin op on the same tensors. Raises ValueError where there is none."""
    equivalent, inputs = EQUIVALENTS[op.kind], op.operands
    if not inputs or equivalent.inputs not in (None, len(inputs)) or len(op.outputs) != 1:
        raise ValueError("it has the wrong number of inputs or outputs")
    fields = _fields(op)
    if op.label in ("FlexConcatV2", "FlexGatherV2"):
        if not (axis := ints(inputs.pop())):
            raise NoEquivalentError("its axis is computed")
        fields["axis"] = axis[0]
    fields |= {"beta": 1.0, "values_count": len(inputs), "out_type": op.out.dtype.value}
    return Op(equivalent.kind, inputs, op.outputs, _options(equivalent.kind, fields))


def _fields(op: Op) -> dict[str, Any]:
    """An op's attributes, as builtin options name and mean them."""
    attributes = read_attributes(op.extras.custom_options)
    if attributes.get("data_format", "NHWC") != "NHWC":
        raise NoEquivalentError("its channels are not last")
    given = {_OPTION_NAMES.get(name, name): value for name, value in attributes.items()}
    fields = {name: given.get(name, default) for name, default in _DEFAULTS.items()}
    if any(type(fields[name]) is not type(default) for name, default in _DEFAULTS.items()):
        raise ValueError("its attributes are damaged")
    if fields["batch_dims"]:
        raise NoEquivalentError("it has batch dimensions")
    # TensorFlow takes the cell at `begin` whatever the mask says, and the builtin op does not.
    fields["begin_mask"] &= ~fields["shrink_axis_mask"]
    return fields


def _options(kind: str, fields: Mapping[str, Any]) -> Options:
    table = OPS[kind].options
    options = default_options(table) if table else NO_OPTIONS
    taken = {name: fields[name] for name in options.fields if name in fields}
    numbers = [*taken.get("squeeze_dims", ()), *(n for n in taken.values() if type(n) is int)]
    if not all(-(1 << 31) <= number < 1 << 31 for number in numbers):
        raise NoEquivalentError("an attribute does not fit in 32 bits")
    return options.replace(**taken)


def _equivalent_shape(op: Op, shapes: Shapes) -> Shape | list[Shape] | None:
    try:
        builtin = as_builtin(op)
    except NoEquivalentError:
        return None
    if builtin.kind == "RESHAPE" and (op.input(1).dtype, len(shapes[1])) != (DType.INT32, 1):
        # The builtin op ignores an operand that is not an int32 vector, and TensorFlow does not.
        if (sizes := ints(op.input(1))) is None:
            return None
        options = _options("RESHAPE", {"new_shape": tuple(sizes)})
        builtin = Op("RESHAPE", op.inputs[:1], op.outputs, options)
    rule = OPS[builtin.kind].shape
    return rule(builtin, shapes[: len(builtin.inputs)]) if rule else None


def _same_shape(op: Op, shapes: Shapes) -> Shape:
    if len(op.inputs) != 1 or op.input(0).dtype is not op.out.dtype:
        raise ValueError("its input does not match its output")
    return shapes[0]


def _list_diff_shapes(op: Op, shapes: Shapes) -> list[Shape]:
    if [len(shape) for shape in shapes] != [1, 1]:
        raise ValueError("it does not read two vectors")
    return [(-1,), (-1,)]


define(" ".join(EQUIVALENTS), shape=_equivalent_shape, first_optional=1)
define(" ".join((*IDENTITIES, ERF)), shape=_same_shape, first_optional=1)
define(LIST_DIFF, shape=_list_diff_shapes, first_optional=1)
