"""Select-TF ops that have a builtin equivalent, and under which conditions."""

import re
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


def _alike(names: str, *facts: Any, **more: Any) -> dict[str, Equivalent]:
    """Each name is `TensorFlowName:BUILTIN`, or just the first where they are spelled alike."""
    found = {}
    for name, _, kind in (entry.partition(":") for entry in names.split()):
        kind = kind or re.sub(r"\B([A-Z])", r"_\1", name).upper()
        found[PREFIX + name] = Equivalent(kind, *facts, **more)
    return found


EQUIVALENTS = {
    **_alike("Ceil Floor LeakyRelu Relu Relu6 Round Square", 1, _FLOAT),
    **_alike("Cos Elu Exp Log Rsqrt Sin Sqrt Tanh", 1, _FLOAT, is_exact=False),
    **_alike("Sigmoid:LOGISTIC Softmax LogSoftmax", 1, _FLOAT, is_exact=False),
    **_alike("Abs Sign", 1, "float32 int32"),
    **_alike("Neg ZerosLike", 1, _NUMBERS),
    **_alike("LogicalNot", 1, "bool"),
    **_alike("Cast", 1, "float32 uint8 int32 int64 bool"),
    **_alike("Add AddV2:ADD BiasAdd:ADD Sub Mul Maximum Minimum", 2, _NUMBERS, 5),
    **_alike("Equal NotEqual Less LessEqual Greater GreaterEqual", 2, _NUMBERS, 4),
    **_alike("LogicalAnd LogicalOr", 2, "bool", 4),
    **_alike("Div", 2, "float32 int32", 5),
    **_alike("RealDiv:DIV", 2, _FLOAT, 5),
    **_alike("FloorDiv", 2, "int32", 4),
    **_alike("FloorMod", 2, "int32 int64", 4),
    **_alike("SquaredDifference", 2, "float32 int32", 4),
    **_alike("Pow", 2, _FLOAT, 4, is_exact=False),
    **_alike("Atan2 MatMul:BATCH_MATMUL", 2, _FLOAT, is_exact=False),
    **_alike("BatchMatMulV2:BATCH_MATMUL", 2, _FLOAT, 5, is_exact=False),
    **_alike("SelectV2", 3, _NUMBERS, 5),
    **_alike("All:REDUCE_ALL Any:REDUCE_ANY", 2, "bool", indexes=[1]),
    **_alike("Max:REDUCE_MAX Min:REDUCE_MIN", 2, _NUMBERS, indexes=[1]),
    **_alike("Sum Prod:REDUCE_PROD", 2, _NUMBERS, indexes=[1], is_exact=False),
    **_alike("Mean", 2, _FLOAT, indexes=[1], is_exact=False),
    **_alike("Cumsum", 2, "int32 int64", indexes=[1]),
    **_alike("Shape Squeeze", 1, _ANY),
    **_alike("BroadcastTo ExpandDims Reshape", 2, _ANY, indexes=[1]),
    **_alike("ConcatV2:CONCATENATION Pack", None, _PLAIN),
    **_alike("Gather", 2, _PLAIN),
    **_alike("GatherV2:GATHER", 3, _PLAIN),
    **_alike("Pad", 2, _NUMBERS, 5, indexes=[1]),
    **_alike("PadV2:PADV2", 3, _NUMBERS, 5, indexes=[1]),
    **_alike("Slice", 3, _PLAIN, 5, indexes=[1, 2]),
    **_alike("StridedSlice", 4, _PLAIN, 5, indexes=[1, 2, 3]),
    **_alike("Tile", 2, "float32 uint8 int32 int64 bool"),
    **_alike("Transpose", 2, _PLAIN, 6, indexes=[1]),
}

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
