"""Constants, and the ops that unpack those which a file keeps small."""

from __future__ import annotations

from typing import NamedTuple, TypeGuard

import numpy as np

from tflite_post.ir import Array, Op, Tensor
from tflite_post.ops.quantization import to_real


def unpacks(op: Op | None) -> TypeGuard[Op]:
    return op is not None and op.kind in ("DEQUANTIZE", "DENSIFY") and any(op.inputs[:1])


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a constant, packed or not."""
    while unpacks(tensor.producer):
        tensor = tensor.producer.input(0)
    return tensor.is_constant


class Weight(NamedTuple):
    """A dense constant, which may be kept small behind a DEQUANTIZE."""

    stored: Tensor
    values: Array  # as stored
    unpacking: Op | None

    @classmethod
    def of(cls, tensor: Tensor) -> Weight | None:
        op = tensor.producer
        unpacking = op if op and op.kind == "DEQUANTIZE" and not op.is_opaque else None
        stored = unpacking.input(0) if unpacking else tensor
        if (values := stored.value) is None or stored.extras.details or stored.is_variable:
            return None
        return cls(stored, values, unpacking)

    @property
    def real(self) -> Array | None:
        """The numbers that its readers see, unless they are complex."""
        if self.values.dtype.kind == "c":
            return None
        real = to_real(self.values, self.stored)
        return real.astype(np.float32) if self.unpacking else real

    def with_values(self, values: Array) -> Tensor:
        """A new weight that stores these numbers, with the same quantization."""
        return self.with_stored(Tensor.constant(values, self.stored.quant))

    def with_stored(self, constant: Tensor) -> Tensor:
        """`constant`, behind a copy of the unpacking op if there is one."""
        if self.unpacking is None:
            return constant
        out = self.unpacking.out.like(constant.shape)
        out.producer = self.unpacking.replace([constant], [out])
        return out
