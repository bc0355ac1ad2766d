"""What must survive when an op takes over the arithmetic, or the scale, that follows it."""

from collections.abc import Iterable

import numpy as np

from tflite_post.ir import Activation, Array, Tensor, only_reader
from tflite_post.ops.activations import REAL_BOUNDS, Interval
from tflite_post.ops.kinds import RELUS
from tflite_post.ops.quantization import is_per_tensor, real_range
from tflite_post.rewrite import known, require
from tflite_post.rewrite.trail import MAX_STEPS
from tflite_post.views import Activated, Affine, Reshape, Transpose

_MAX_ERROR = 1 / 64  # of the result's range, which is 4 steps in 8 bits
_MAX_SUMMED_ERROR = 1 / 40  # over several folds; the check allows a step more
_RESCALING = RELUS | {"QUANTIZE"}
_ONE, _ZERO = np.ones(()), np.zeros(())


def effective_activation(producer: Activated) -> str:
    """The op's clamp, or one that a converter dropped because the output's range applies it."""
    name = known(producer.activation, "the op has an activation that is no clamp")
    out = producer.out
    if out.quant is None or not out.is_quantized:
        return name
    low, high = real_range(out)
    require(high > 0, "the op's range hides a clamp at zero")
    if name != "NONE" and not (name == "RELU" and low >= 0):
        return name
    for hidden in ("RELU6", "RELU_N1_TO_1"):
        if np.allclose((low, high), REAL_BOUNDS[hidden], 0, 1.5 * out.quant.scale):
            return hidden
    return "RELU" if low >= 0 else name


def merged_activation(
    producer: Activated, result: Tensor, then: str, scale: Array = _ONE, shift: Array = _ZERO
) -> int:
    """The one activation for `producer`, then `scale * x + shift`, then the clamp `then`."""
    present = effective_activation(producer)
    if present != "NONE":
        commutes = (scale > 0).all() if present == "RELU" else (scale == 1).all()
        require(commutes and not shift.any(), f"it does not commute with the op's {present}")
    if producer.out.quant and result.is_quantized:
        _require_small(np.abs(scale).max() * producer.out.quant.scale / 2, result)
    bounds = REAL_BOUNDS[present].clamped(REAL_BOUNDS[then])
    return activation_with(bounds, Activation)


def activation_with(bounds: Interval, choices: Iterable[Activation]) -> int:
    """The code of the fused activation that clamps to these real numbers."""
    codes = (choice.value for choice in choices if REAL_BOUNDS.get(choice.name) == bounds)
    return known(next(codes, None), "no fused activation has these bounds")


def _require_small(error: float, tensor: Tensor) -> None:
    """The error must stay small after each later rescaling too, since that may be folded next."""
    for share in (_MAX_ERROR, *[_MAX_SUMMED_ERROR] * MAX_STEPS):
        low, high = real_range(tensor)
        require(error <= share * (high - low), "the result would move by too many steps")
        op = only_reader(tensor)
        if not (op and tensor.quant and op.outputs and is_per_tensor(op.out)):
            return
        if (affine := Affine.of(op)) or op.kind in _RESCALING:
            error = (error + tensor.quant.scale / 2) * (np.abs(affine.scale).max() if affine else 1)
        elif not (Reshape.of(op) or Transpose.of(op)):
            return
        tensor = op.out
