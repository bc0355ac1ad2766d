"""Conditions on an op, as definitions and devices write them: `int8/int16+!per_channel`.

A condition joins words with + (and), / (or, which binds tighter) and ! (not).
A word is the type of its data (`int8`), of its second or third input (`w_int8`, `third_int8`) or
of its result (`out_int8`); a rank that an input or a result reaches (`rank5`, `out_rank5`); an
option that is set; or one of `_FACTS`.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import groupby, zip_longest
from typing import TypeAlias

from tflite_post.ir import DType, Op, Padding, Shape, Tensor
from tflite_post.ops.activations import fused_activation, stored_bounds, type_range
from tflite_post.ops.kinds import ACTIVATED, bias_position, data_position
from tflite_post.ops.operands import ints

MICRO_MAX_INPUTS = 10
_Test: TypeAlias = Callable[[Op], object]


def holds(condition: str, op: Op) -> bool:
    for choices in _parsed(condition):
        for test, is_negated in choices:
            if is_negated == (not test(op)):
                break
        else:
            return False
    return True


@cache
def _parsed(condition: str) -> list[list[tuple[_Test, bool]]]:
    return [
        [(_test(word.lstrip("!")), word.startswith("!")) for word in choices.split("/")]
        for choices in condition.split("+")
    ]


def _test(word: str) -> _Test:
    role, _, name = word.rpartition("_")
    if word in _FACTS:
        return _FACTS[word]
    if role in _ROLES and (types := {t for t in DType if t.label.partition("_")[0] == name}):
        pick = _ROLES[role]
        return lambda op: (tensor := pick(op)) and tensor.dtype in types
    if name[:4] == "rank" and name[4:].isdigit():
        least = int(name[4:])
        return lambda op: any(
            len(_shape(t)) >= least for t in (op.outputs if role else op.operands)
        )
    return lambda op: op.options.get(word)


def _data(op: Op) -> Tensor | None:
    return op.optional_input(data_position(op.kind))


def _weights(op: Op) -> Tensor | None:
    return op.optional_input(1)


def _result(op: Op) -> Tensor | None:
    return op.out if op.outputs else None


def _stored(op: Op) -> Tensor | None:
    """The tensor whose quantization or sparsity decides this op's version."""
    return {"QUANTIZE": _result, "DEQUANTIZE": _data}.get(op.kind, _weights)(op)


def _between(other: Callable[[Op], Tensor | None], test: Callable[[Tensor, Tensor], bool]) -> _Test:
    """A test on an op's data and one more tensor, where it has both."""
    return lambda op: (x := _data(op)) and (y := other(op)) and test(x, y)


def _shape(tensor: Tensor) -> Shape:
    return tensor.stored_shape if tensor.shape is None else tensor.shape


def _scale(tensor: Tensor | None) -> float:
    return tensor.quant.scale if tensor and tensor.quant and tensor.is_quantized else 0.0


def _has_computed_size(op: Op) -> bool:
    others = set(op.operands) - {_data(op)}
    return any(t.dtype in (DType.INT32, DType.INT64) and not t.is_constant for t in others)


def _is_dilated(op: Op) -> bool:
    return any(n > 1 for field, n in op.options.fields.items() if field.startswith("dilation"))


def _is_plain_cell(op: Op) -> bool:
    """Whether an LSTM has all four gates, and no peepholes, projection or normalization."""
    return all(op.inputs[1:9]) and not any((*op.inputs[9:12], *op.inputs[16:18], *op.inputs[20:]))


def _broadcasts_slowly(x: Tensor, y: Tensor) -> bool:
    """ADD and MUL have a fast path, if each side broadcasts along one run of axes at most."""
    if x.dtype not in (DType.FLOAT32, DType.INT8, DType.UINT8):
        return _shape(x) != _shape(y)
    pairs = zip_longest(reversed(x.shape or ()), reversed(y.shape or ()), fillvalue=1)
    axes = [(m == 1, n == 1) for m, n in pairs if (m, n) != (1, 1)]
    runs = [narrow for narrow, _ in groupby(axes) if any(narrow)]
    return len(runs) > len(set(runs))


def _activation(op: Op) -> str | None:
    return fused_activation(op) if op.outputs and op.kind in ACTIVATED else None


def _clamps(op: Op) -> bool:
    """Whether a fused activation cuts off values that the result's type could hold."""
    name = _activation(op)
    return name is not None and stored_bounds(name, op.out) != type_range(op.out)


def _has_power_of_two_scales(op: Op) -> bool:
    return all(math.frexp(_scale(tensor))[0] == 0.5 for tensor in (*op.operands, *op.outputs))


def _has_whole_exponent(op: Op) -> bool:
    """POW multiplies out a single exponent of 1, 2, 3 and so on, with no broadcast."""
    value = exponent.value if (exponent := _weights(op)) else None
    if value is None or value.size != 1 or value.dtype.kind != "f":
        return False
    return bool(value.item() >= 1 and value.item().is_integer())


def _has_narrow_bias(op: Op) -> bool:
    bias = op.optional_input(bias_position(op.kind))
    return bias is not None and bias.dtype is DType.INT32


def _is_first_result_unread(op: Op) -> bool:
    """XNNPACK takes a SPLIT in two or four. A new op, which has no readers yet, is exempt."""
    is_linked = any(tensor.readers for tensor in op.outputs)
    return len(op.outputs) in (2, 4) and is_linked and not op.out.readers


def _pads_and_skips(op: Op) -> bool:
    """Whether a convolution with SAME padding, and not 1x1, may stop short of its input's end."""
    x, weights = _data(op), _weights(op)
    if not (x and weights and op.options.get("padding") == Padding.SAME):
        return False
    kernel, strides = _shape(weights)[1:3], (op.options["stride_h"], op.options["stride_w"])
    axes = zip(_shape(x)[1:3], kernel, strides, strict=False)
    return kernel != (1, 1) and any(
        stride > taps and (size == -1 or (size - 1) % stride >= taps) for size, taps, stride in axes
    )


_ROLES: dict[str, Callable[[Op], Tensor | None]] = {
    "": _data,
    "w": _weights,
    "third": lambda op: op.optional_input(2),
    "out": _result,
}
_FACTS: dict[str, _Test] = {
    "any": lambda op: True,
    "quantized": lambda op: (x := _data(op)) and x.is_quantized,
    "requantizes": _between(_result, lambda x, out: x.encoding != out.encoding),
    "mixed": lambda op: op.outputs and any(t.encoding != op.out.encoding for t in op.operands),
    "computed": _has_computed_size,
    "negative_axis": lambda op: op.kind == "TRANSPOSE" and min(ints(_weights(op)) or [0]) < 0,
    "few_bounds": _between(_weights, lambda x, begin: _shape(begin) != (len(_shape(x)),)),
    "plain_cell": lambda op: op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" and _is_plain_cell(op),
    "hybrid": _between(_weights, lambda x, w: (x.dtype, w.dtype) == (DType.FLOAT32, DType.INT8)),
    "per_channel": lambda op: (t := _stored(op)) and t.quant and t.quant.per_channel,
    "blockwise": lambda op: (t := _stored(op)) and t.extras.details,
    "sparse": lambda op: (t := _stored(op)) and t.extras.sparsity,
    "broadcast": _between(_weights, lambda x, y: (x.shape, x.sizes) != (y.shape, y.sizes)),
    "mixed_shapes": lambda op: len(set(map(_shape, op.operands))) > 1,
    "batch_broadcast": _between(_weights, lambda x, y: _shape(x)[:-2] != _shape(y)[:-2]),
    "general_broadcast": _between(_weights, _broadcasts_slowly),
    "grouped": _between(_weights, lambda x, w: _shape(x)[3:] not in (_shape(w)[3:], (), (-1,))),
    "dilated": _is_dilated,
    "bias": lambda op: op.optional_input(bias_position(op.kind)),
    "narrow_bias": _has_narrow_bias,
    "clamps": _clamps,
    "relu_n1_to_1": lambda op: _activation(op) == "RELU_N1_TO_1",
    "power_of_two_scales": _has_power_of_two_scales,
    "whole_exponent": _has_whole_exponent,
    "pads_and_skips": _pads_and_skips,
    "first_result_unread": _is_first_result_unread,
    "no_new_shape": lambda op: op.options.table and op.options.get("new_shape") is None,
    "several_axes": lambda op: (axes := _weights(op)) and math.prod(_shape(axes)) > 1,
    "w_matrix": lambda op: (w := _weights(op)) and len(_shape(w)) > 1,
    "two_inputs": lambda op: len(op.inputs) == 2,
    "many_inputs": lambda op: len(op.inputs) > MICRO_MAX_INPUTS,
    "magnifies": lambda op: _scale(_data(op)) * _scale(_weights(op)) >= _scale(_result(op)) > 0,
}
