"""The words in which `schemas/operators.tsv` describes an op."""

from __future__ import annotations

from tflite_post.analysis.kinds import bias_position, data_position
from tflite_post.analysis.operands import ints
from tflite_post.ir import DType, Op, Tensor

MICRO_MOST_INPUTS = 10


def features(op: Op) -> set[str]:
    """What is true of an op.

    That is the type of its data (`int8`), of its second and third inputs (`w_int8`,
    `third_int8`) and of its result (`out_int8`); the least ranks that its inputs and its
    result reach (`rank5`, `out_rank5`); each option that is set; and the words below.
    """
    x, weights, third = map(op.optional_input, (data_position(op.kind), 1, 2))
    out = op.out if op.outputs else None
    found = {"any", *(field for field, value in op.options.fields.items() if value)}
    for prefix, tensor in (("", x), ("w_", weights), ("third_", third), ("out_", out)):
        if tensor:
            found.add(prefix + tensor.dtype.label.partition("_")[0])
    for prefix, tensors in (("", op.operands), ("out_", op.outputs)):
        rank = max((len(_shape(tensor)) for tensor in tensors), default=0)
        found.update(f"{prefix}rank{least}" for least in range(4, rank + 1))

    stored = {"QUANTIZE": out, "DEQUANTIZE": x}.get(op.kind, weights)
    facts = {
        "quantized": x and x.is_quantized,
        "requantizes": x and out and x.encoding != out.encoding,
        "mixed": out and any(tensor.encoding != out.encoding for tensor in op.operands),
        "computed": any(map(_is_computed_size, set(op.operands) - {x})),
        "negative_axis": op.kind == "TRANSPOSE" and min(ints(weights) or [0]) < 0,
        "few_bounds": x and weights and _shape(weights) != (len(_shape(x)),),
        "plain_cell": op.kind.endswith("LSTM") and _is_plain_cell(op),
        "hybrid": x and weights and (x.dtype, weights.dtype) == (DType.FLOAT32, DType.INT8),
        "per_channel": stored and stored.quant and stored.quant.per_channel,
        "blockwise": stored and stored.extras.details,
        "sparse": stored and stored.extras.sparsity,
        "broadcast": x and weights and _shape(x) != _shape(weights),
        "grouped": x and weights and _shape(x)[3:] not in (_shape(weights)[3:], (), (-1,)),
        "dilated": any(v > 1 for k, v in op.options.fields.items() if k.startswith("dilation")),
        "bias": op.optional_input(bias_position(op.kind)),
        "two_inputs": len(op.inputs) == 2,
        "many_inputs": len(op.inputs) > MICRO_MOST_INPUTS,
        "magnifies": _scale(x) * _scale(weights) >= _scale(out) > 0,
    }
    return found.union(word for word, fact in facts.items() if fact)


def holds(condition: str, found: set[str]) -> bool:
    return all(
        any((word.lstrip("!") in found) != word.startswith("!") for word in choice.split("/"))
        for choice in condition.split("+")
    )


def _is_computed_size(tensor: Tensor) -> bool:
    return tensor.dtype in (DType.INT32, DType.INT64) and not tensor.is_constant


def _is_plain_cell(op: Op) -> bool:
    """Whether an LSTM has all four gates, and no peepholes, projection or normalization."""
    return all(op.inputs[1:9]) and not any((*op.inputs[9:12], *op.inputs[16:18], *op.inputs[20:]))


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tensor.stored_shape if tensor.shape is None else tensor.shape


def _scale(tensor: Tensor | None) -> float:
    return tensor.quant.scale if tensor and tensor.quant and tensor.is_quantized else 0.0
