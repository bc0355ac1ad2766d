"""The values that a tensor can hold, as an interval of its stored numbers."""

import numpy as np

from tflite_post.ir import DType, Op, Quant, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.activations import (
    Interval,
    fused_activation,
    honours_activation,
    stored_bounds,
    type_range,
)

_DEPTH = 8
_FLOAT_RESULTS = {
    **dict.fromkeys(("ABS", "EXP", "SQRT", "RSQRT", "SQUARE", "SQUARED_DIFFERENCE"), Interval(0)),
    **dict.fromkeys(("LOGISTIC", "SOFTMAX"), Interval(0, 1)),
    **dict.fromkeys(("TANH", "SIN", "COS"), Interval(-1, 1)),
}
_SUMS = ("AVERAGE_POOL_2D", "MEAN", "SUM")


def value_range(tensor: Tensor, depth: int = _DEPTH) -> Interval:
    """From its type, and from what its producer can give. NaN is not counted."""
    whole, op = type_range(tensor), tensor.producer
    if (value := tensor.value) is not None and value.size and value.dtype.kind in "biuf":
        return whole if np.isnan(value).any() else Interval(value.min().item(), value.max().item())
    if op is None or op.is_opaque or not depth or (tensor.quant and tensor.quant.per_channel):
        return whole
    found = _produced(op, depth - 1) or whole
    if op.kind in kinds.ACTIVATED and honours_activation(op):
        found = found.clamped(stored_bounds(fused_activation(op) or "NONE", tensor))
    return found if found.within(whole) else whole


def _produced(op: Op, depth: int) -> Interval | None:
    kind, x, out = op.kind, op.optional_input(kinds.data_position(op.kind)), op.out
    if x is None:
        return None
    if kind in kinds.RELUS:
        given = value_range(x, depth) if x.encoding == out.encoding else type_range(out)
        return given.clamped(stored_bounds(kind, out))
    if kind in _FLOAT_RESULTS and out.dtype is DType.FLOAT32:
        return _FLOAT_RESULTS[kind]
    if kind in _SUMS and out.dtype is DType.FLOAT32:  # rounding keeps only the sign for sure
        return Interval(0) if value_range(x, depth).low >= 0 else None
    if kind in ("ARG_MAX", "ARG_MIN", "SHAPE"):
        return Interval(0, 2**31 - 1)
    if kind == "DEQUANTIZE" and x.quant and x.is_quantized and not x.quant.per_channel:
        return _dequantized(value_range(x, depth), x.quant)
    if kind == "CAST":
        given = value_range(x, depth)
        return given if holds_exactly(out.dtype, x.dtype, given) else None
    if kind in kinds.MOVERS or kind in ("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN"):
        return value_range(x, depth) if x.encoding == out.encoding else None
    if kind in ("MINIMUM", "MAXIMUM", "CONCATENATION", "PACK") and len(op.inputs) <= _DEPTH:
        if any(tensor.encoding != out.encoding for tensor in op.operands):
            return None
        computed = sum(not tensor.is_constant for tensor in op.operands)
        ranges = [value_range(tensor, depth // max(computed, 1)) for tensor in op.operands]
        lows, highs = zip(*ranges, strict=True)
        low = max(lows) if kind == "MAXIMUM" else min(lows)
        high = min(highs) if kind == "MINIMUM" else max(highs)
        return Interval(low, high)
    return None


def _dequantized(stored: Interval, quant: Quant) -> Interval:
    """Kernels subtract the zero point before or after they scale, which differs in the last bit."""
    ends, zero, scale = np.array(stored, np.float32), np.float32(quant.zero_point), quant.scales[0]
    with np.errstate(all="ignore"):
        real = np.array([(ends - zero) * scale, ends * scale - zero * scale])
    return Interval(real.min().item(), real.max().item())


def holds_exactly(narrow: DType, wide: DType, values: Interval) -> bool:
    """Whether `narrow` represents every number of type `wide` that lies among `values`."""
    if narrow is wide:
        return True
    if not all(t.is_plain and t.numpy.kind in "biuf" for t in (narrow, wide)):
        return False
    if wide.is_float:
        return narrow.is_float and narrow.bits > wide.bits
    if narrow.is_float:
        digits = int(np.finfo(narrow.numpy).nmant) + 1
        return values.within(Interval(-(2**digits), 2**digits))
    return values.within(Interval(*narrow.limits))
