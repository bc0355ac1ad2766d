"""Select-TF ops that have a builtin equivalent, and under which conditions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tflite_post.analysis.operands import ints
from tflite_post.analysis.operator_table import ROWS
from tflite_post.analysis.shapes import SHAPE_RULES as BUILTIN_SHAPE_RULES
from tflite_post.format.custom_options import read_attributes
from tflite_post.format.leaves import default_options
from tflite_post.ir import CUSTOM, NO_OPTIONS, Op, Shape

PREFIX = f"{CUSTOM}Flex"
IDENTITIES = frozenset(PREFIX + name for name in ("Identity", "Snapshot", "StopGradient"))
ERF, LIST_DIFF = f"{PREFIX}Erf", f"{PREFIX}ListDiff"


class Equivalent(NamedTuple):
    kind: str
    types: str  # of the data, for which the builtin kernel agrees
    most_axes: int = 8  # where it broadcasts or moves data
    indexes: Sequence[int] = ()  # inputs that the builtin op takes as int32
    is_exact: bool = True


_FLOAT = "float32"
_NUMBERS = "float32 int32 int64"
_PLAIN = "float32 int8 uint8 int32 int64"
_SAME_NAME = {
    **dict.fromkeys(("Ceil", "Floor", "Relu", "Relu6", "Round", "Square"), Equivalent("", _FLOAT)),
    **dict.fromkeys(
        ("Cos", "Elu", "Exp", "Log", "Rsqrt", "Sin", "Sqrt", "Tanh", "Softmax"),
        Equivalent("", _FLOAT, is_exact=False),
    ),
    **dict.fromkeys(("Add", "Sub", "Mul", "Maximum", "Minimum"), Equivalent("", _NUMBERS, 5)),
    **dict.fromkeys(("Equal", "Less", "Greater"), Equivalent("", _NUMBERS, 4)),
    "Abs": Equivalent("", "float32 int32"),
    "Cast": Equivalent("", "float32 uint8 int32 int64 bool"),
    "Cumsum": Equivalent("", "int32 int64", indexes=[1]),
    "Div": Equivalent("", "float32 int32", 5),
    "Gather": Equivalent("", _PLAIN),
    "Mean": Equivalent("", _FLOAT, indexes=[1], is_exact=False),
    "Neg": Equivalent("", _NUMBERS),
    "Pack": Equivalent("", _PLAIN),
    "Pad": Equivalent("", _NUMBERS, 5, [1]),
    "Pow": Equivalent("", _FLOAT, 4, is_exact=False),
    "Reshape": Equivalent("", f"{_PLAIN} bool", indexes=[1]),
    "Shape": Equivalent("", f"{_PLAIN} bool"),
    "Slice": Equivalent("", _PLAIN, 5, [1, 2]),
    "Squeeze": Equivalent("", f"{_PLAIN} bool"),
    "Sum": Equivalent("", _NUMBERS, indexes=[1], is_exact=False),
    "Tile": Equivalent("", "float32 uint8 int32 int64 bool"),
    "Transpose": Equivalent("", _PLAIN, 6, [1]),
}
_BY_NAME = {
    **{name: found._replace(kind=name.upper()) for name, found in _SAME_NAME.items()},
    "AddV2": Equivalent("ADD", _NUMBERS, 5),
    "BiasAdd": Equivalent("ADD", _NUMBERS, 5),
    "ConcatV2": Equivalent("CONCATENATION", _PLAIN),
    "ExpandDims": Equivalent("EXPAND_DIMS", f"{_PLAIN} bool", indexes=[1]),
    "FloorDiv": Equivalent("FLOOR_DIV", "int32", 4),
    "FloorMod": Equivalent("FLOOR_MOD", "int32 int64", 4),
    "GatherV2": Equivalent("GATHER", _PLAIN),
    "GreaterEqual": Equivalent("GREATER_EQUAL", _NUMBERS, 4),
    "LeakyRelu": Equivalent("LEAKY_RELU", _FLOAT),
    "LessEqual": Equivalent("LESS_EQUAL", _NUMBERS, 4),
    "LogicalAnd": Equivalent("LOGICAL_AND", "bool", 4),
    "LogicalNot": Equivalent("LOGICAL_NOT", "bool"),
    "LogicalOr": Equivalent("LOGICAL_OR", "bool", 4),
    "MatMul": Equivalent("BATCH_MATMUL", _FLOAT, is_exact=False),
    "Max": Equivalent("REDUCE_MAX", _NUMBERS, indexes=[1]),
    "Min": Equivalent("REDUCE_MIN", _NUMBERS, indexes=[1]),
    "NotEqual": Equivalent("NOT_EQUAL", _NUMBERS, 4),
    "RealDiv": Equivalent("DIV", _FLOAT, 5),
    "SelectV2": Equivalent("SELECT_V2", _NUMBERS, 5),
    "Sigmoid": Equivalent("LOGISTIC", _FLOAT, is_exact=False),
    "SquaredDifference": Equivalent("SQUARED_DIFFERENCE", "float32 int32", 4),
    "StridedSlice": Equivalent("STRIDED_SLICE", _PLAIN, 5, [1, 2, 3]),
}
EQUIVALENTS = {PREFIX + name: found for name, found in _BY_NAME.items()}
_OPTION_NAMES = {"N": "values_count", "transpose_a": "adj_x", "transpose_b": "adj_y"}


def as_builtin(op: Op) -> Op:
    """The builtin op on the same tensors. Raises ValueError for attributes that it lacks."""
    kind, inputs = EQUIVALENTS[op.kind].kind, list(op.inputs)
    given = read_attributes(op.extras.custom_options)
    if given.get("data_format", "NHWC") != "NHWC":
        raise ValueError("its channels are not last")
    fields: dict[str, Any] = {"alpha": 0.2, "beta": 1.0, "values_count": len(inputs)}
    fields |= {_OPTION_NAMES.get(name, name): v for name, v in given.items() if v is not None}
    if op.label in ("FlexConcatV2", "FlexGatherV2"):
        if not (axis := ints(inputs.pop())):
            raise ValueError("its axis is computed")
        fields["axis"] = axis[0]
    if kind == "SHAPE":
        fields["out_type"] = op.out.dtype.value
    options = NO_OPTIONS if ROWS[kind][0] == "-" else default_options(ROWS[kind][0])
    options = options.replace(**{name: fields[name] for name in options.fields if name in fields})
    return Op(kind, inputs, op.outputs, options)


def _output_shape(op: Op, shapes: Sequence[Shape]) -> Shape | list[Shape] | None:
    if op.kind == LIST_DIFF:
        return [(-1,), (-1,)]
    if op.kind not in EQUIVALENTS:
        return shapes[0]
    builtin = as_builtin(op)
    if builtin.kind == "RESHAPE" and (sizes := ints(op.input(1))) is not None:
        # The builtin op ignores an int64 operand.
        builtin = Op(
            "RESHAPE",
            op.inputs[:1],
            op.outputs,
            default_options("ReshapeOptions").replace(new_shape=tuple(sizes)),
        )
    elif builtin.kind == "RESHAPE" and op.input(1).dtype.bits > 32:
        return None
    return BUILTIN_SHAPE_RULES[builtin.kind](builtin, shapes[: len(builtin.inputs)])


SHAPE_RULES: Mapping[str, Any] = dict.fromkeys(
    (*EQUIVALENTS, *IDENTITIES, ERF, LIST_DIFF), _output_shape
)
