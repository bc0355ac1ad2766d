"""What rules assume of every op. An op that fails these checks is left alone."""

import math
from functools import lru_cache

from tflite_post.format.reader import MAX_AXES, MAX_ELEMENTS
from tflite_post.ir import Op, Shape, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.opdef import definition


def require_operands(op: Op) -> None:
    facts = definition(op.kind)
    if op.optional_input(facts.data) is None or None in op.inputs[: facts.first_optional]:
        raise ValueError("it lacks an input")


@lru_cache(256)
def require_storable(shape: Shape) -> None:
    if min(shape) < -1:
        raise ValueError("it gives a negative size")
    is_too_large = max(shape) >= 1 << 31 or abs(math.prod(filter(None, shape))) > MAX_ELEMENTS
    if is_too_large or len(shape) > MAX_AXES:
        raise ValueError("its result is too large for a tensor")


def is_sound(op: Op) -> bool:
    """Whether an op's types and quantization parameters are valid."""
    if op.kind in kinds.RELUS and not op.out.dtype.is_real:
        return False
    quantized = [tensor for tensor in op.inputs + op.outputs if tensor and tensor.quant]
    return all(map(_fits_its_quantization, quantized))


def _fits_its_quantization(tensor: Tensor) -> bool:
    """Whether there is a finite scale for each channel, and zero points that its type holds."""
    scales, zero_points, axis = tensor.quant or (b"", b"", 0)
    if (count := len(scales) // 4) > 1:
        shape = tensor.stored_shape if tensor.shape is None else tensor.shape
        # Some converters give a bias the axis of its filter.
        axis = min(axis, 0) if len(shape) == 1 else axis
        if not (tensor.dtype.is_integer and 0 <= axis < len(shape) and shape[axis] in (count, -1)):
            return False
    if len(zero_points) not in (0, 8, 8 * count):
        return False
    if not math.isfinite(sum(memoryview(scales).cast("f"))):
        return False
    low, high = tensor.dtype.limits
    stored = memoryview(zero_points.strip(b"\0") and zero_points).cast("q")
    return not stored or low <= min(stored) <= max(stored) <= high
