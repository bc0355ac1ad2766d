"""Constants, and the ops that unpack those which a file keeps small."""

from __future__ import annotations

from typing import TypeGuard

from tflite_post.ir import Op, Tensor


def unpacks(op: Op | None) -> TypeGuard[Op]:
    return op is not None and op.kind in ("DEQUANTIZE", "DENSIFY") and any(op.inputs[:1])


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a constant, packed or not."""
    while not tensor.is_constant and unpacks(tensor.producer):
        tensor = tensor.producer.input(0)
    return tensor.is_constant
