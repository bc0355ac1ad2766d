"""The words in which `schemas/operators.tsv` describes an op."""

from __future__ import annotations

from tflite_post.analysis.kinds import data_position
from tflite_post.ir import DType, Op, Tensor

MICRO_MOST_INPUTS = 10


def features(op: Op) -> set[str]:
    """What is true of an op.

    That is the type of its data (`int8`), of its second and third inputs (`w_int8`,
    `third_int8`) and of its result (`out_int8`); the least ranks that it reaches (`rank5`);
    each option that is set; and the words below.
    """
    x, weights, third = map(op.optional_input, (data_position(op.kind), 1, 2))
    out = op.out if op.outputs else None
    found = {"any", *(field for field, value in op.options.fields.items() if value)}
    for prefix, tensor in (("", x), ("w_", weights), ("third_", third), ("out_", out)):
        if tensor:
            found.add(prefix + tensor.dtype.label.partition("_")[0])
    rank = max((len(_shape(tensor)) for tensor in op.operands), default=0)
    found.update(f"rank{least}" for least in range(4, rank + 1))

    stored = {"QUANTIZE": out, "DEQUANTIZE": x}.get(op.kind, weights)
    facts = {
        "quantized": x and x.is_quantized,
        "requantizes": x and out and x.encoding != out.encoding,
        "hybrid": x and weights and (x.dtype, weights.dtype) == (DType.FLOAT32, DType.INT8),
        "per_channel": stored and stored.quant and stored.quant.per_channel,
        "blockwise": stored and stored.extras.details,
        "sparse": stored and stored.extras.sparsity,
        "broadcast": x and weights and _shape(x) != _shape(weights),
        "grouped": x and weights and _shape(x)[3:] not in (_shape(weights)[3:], (), (-1,)),
        "dilated": any(v > 1 for k, v in op.options.fields.items() if k.startswith("dilation")),
        "bias": op.optional_input(3),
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


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tensor.stored_shape if tensor.shape is None else tensor.shape


def _scale(tensor: Tensor | None) -> float:
    return tensor.quant.scale if tensor and tensor.quant and tensor.is_quantized else 0.0
