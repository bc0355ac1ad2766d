"""Where RELUs and fused activations clamp a tensor's stored numbers."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Activation, DType, Op, Quant, Tensor
from tflite_post.ops.opdef import definition
from tflite_post.ops.quantization import round_away


class Interval(NamedTuple):
    low: float = -np.inf
    high: float = np.inf

    def clamped(self, bounds: Interval) -> Interval:
        """What is left of these values after a clamp. Two clamps compose the same way."""
        low, high = bounds
        if low <= self.low <= self.high <= high:
            return self
        return Interval(min(max(self.low, low), high), min(max(self.high, low), high))

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


REAL_BOUNDS = {
    "NONE": Interval(),
    "RELU": Interval(0),
    "RELU6": Interval(0, 6),
    "RELU_N1_TO_1": Interval(-1, 1),
    "RELU_0_TO_1": Interval(0, 1),
}
"""By the name of a standalone op, or of a fused activation."""

_FUSED_CLAMPS = {code.value: code.name for code in Activation if code.name in REAL_BOUNDS}


def type_range(tensor: Tensor) -> Interval:
    return _stored_bounds("NONE", tensor.dtype, None)


def stored_bounds(name: str, tensor: Tensor) -> Interval:
    """Where an activation clamps the numbers of `tensor`, rounded as the kernels round."""
    return _stored_bounds(name, *tensor.encoding)


@lru_cache(256)
def _stored_bounds(name: str, dtype: DType, quant: Quant | None) -> Interval:
    bounds = REAL_BOUNDS[name]
    if quant is not None:
        with np.errstate(all="ignore"):
            steps = round_away(np.array(bounds, np.float32) / quant.scales[0])
        bounds = Interval(*(steps + quant.zero_point).tolist())
    return Interval(*dtype.limits).clamped(bounds)


def fused_activation(op: Op) -> str | None:
    """The name of an ACTIVATED op's fused activation, or None if that is not a clamp."""
    code = op.options["fused_activation_function"]
    if code and not op.out.dtype.is_real:
        return None
    return _FUSED_CLAMPS.get(code)


def honours_activation(op: Op) -> bool:
    """Whether every runtime clamps this op's type. TFLite Micro's int32 ADD does not."""
    x, out = op.input(definition(op.kind).data), op.out
    return x.dtype is out.dtype and (out.dtype is DType.FLOAT32 or out.is_quantized)
