"""Larq Compute Engine. Its convolution gives `clamp(dot) * multiplier + bias`, or packed signs."""

from __future__ import annotations

import numpy as np

from tflite_post.analysis import larq
from tflite_post.analysis.quantization import to_stored
from tflite_post.analysis.ranges import REAL_BOUNDS
from tflite_post.format.custom_options import write_integers
from tflite_post.ir import Activation, Array, DType, Tensor
from tflite_post.rewrite import (
    Fidelity,
    View,
    constant_value,
    emit,
    known,
    redo,
    require,
    require_unshared,
    rule,
)
from tflite_post.rules.arithmetic import as_float32
from tflite_post.rules.channels import carried, per_channel
from tflite_post.runtime.larq_kernels import pack
from tflite_post.views import (
    Affine,
    Binary,
    Clamp,
    Reshape,
    Transpose,
    keeps_shape,
    trails,
    uniform,
)

_PADS_ZEROS = "with zero padding, the optimized kernels take only a plain float output"


class Signs(View):
    kinds = (larq.QUANTIZE,)


class Threshold(Binary):
    """`x >= y`, in either spelling."""

    kinds = ("GREATER_EQUAL", "LESS_EQUAL")

    def parse(self) -> bool:
        self.x, self.y = self.op.operands[:: 1 if self.op.kind == "GREATER_EQUAL" else -1]
        return self.x.dtype is DType.FLOAT32


class BinaryConv(View):
    """One that gives numbers, and no packed signs."""

    kinds = (larq.CONV,)

    def parse(self) -> bool:
        vectors = [tensor and tensor.value for tensor in self.op.inputs[2:4]]
        if not (isinstance(vectors[0], np.ndarray) and isinstance(vectors[1], np.ndarray)):
            return False
        self.multiplier, self.bias = vectors[0], vectors[1]
        self.geometry = larq.Geometry(self.op)
        self.bounds = REAL_BOUNDS[Activation(self.geometry.activation).name]
        return True


@rule(Fidelity.EXACT)
def take_signs_directly(test: Threshold, signs: Signs) -> Tensor:
    """x >= t -> LceQuantize  =>  LceQuantize(x - t), or of x where t is 0"""
    if uniform(constant_value(test.y)) == 0 and keeps_shape(test.x, test.y):
        return redo(signs.op, {0: test.x})
    require_unshared(test.out)
    return redo(signs.op, {0: emit("SUB", test.x, test.y)})


@rule(Fidelity.ROUNDING)
def fold_arithmetic_into_bconv(affine: Affine) -> Tensor | None:
    """LceBconv2d -> mul, add  =>  LceBconv2d"""
    views: tuple[type[Reshape | Transpose], ...] = (Transpose, Reshape)
    for trail in trails(affine.x, *views):
        if (conv := BinaryConv.behind(trail.source)) and conv.out.dtype is DType.FLOAT32:
            trail.require_unshared()
            require(not affine.widens, "the constant broadcasts the result to a larger shape")
            scale, shift = (
                per_channel(carried(constant, trail.steps[::-1], backward=True), len(conv.bias))
                for constant in (affine.scale, affine.shift)
            )
            vectors = {2: conv.multiplier * scale, 3: conv.bias * scale + shift}
            value = trail.replay(redo(conv.op, {at: as_float32(v) for at, v in vectors.items()}))
            return value if affine.activation == "NONE" else emit(str(affine.activation), value)
    return None


@rule(Fidelity.EXACT)
def fuse_activation_into_bconv(conv: BinaryConv, clamp: Clamp) -> Tensor | None:
    """LceBconv2d -> relu  =>  LceBconv2d[relu]"""
    if conv.out.dtype is not DType.FLOAT32:
        return None
    require_unshared(conv.out)
    is_bare = (conv.multiplier == 1).all() and not conv.bias.any()
    require(is_bare, "its activation would come before its multiplier and bias")
    require(not conv.geometry.pads_zeros, _PADS_ZEROS)
    bounds = conv.bounds.clamped(clamp.bounds)
    fitting = (found for found in Activation if REAL_BOUNDS.get(found.name) == bounds)
    activation = known(next(fitting, None), "no fused activation has these bounds")
    options = write_integers(
        {**conv.geometry.options, "fused_activation_function": activation.value}
    )
    changed = conv.op.replace()
    changed.extras = changed.extras._replace(custom_options=options)
    return redo(changed)


@rule(Fidelity.EXACT)
def pack_bconv_output(conv: BinaryConv, signs: Signs) -> Tensor:
    """LceBconv2d -> LceQuantize  =>  LceBconv2d with thresholds, and a packed output"""
    require_unshared(conv.out)
    require(not conv.geometry.pads_zeros, _PADS_ZEROS)
    filters = known(conv.op.input(1).value, "its filter is computed")
    # A packed bit is set where more than a threshold of terms differ. Where the multiplier is
    # negative, that holds for the negated filter.
    is_flipped = conv.multiplier < 0
    thresholds = (~_is_negative(conv)).sum(0) - 1
    used_bits = pack(np.ones(conv.geometry.depth, bool))
    filters = np.where(is_flipped[:, None, None, None], filters ^ used_bits, filters)
    inputs = {1: filters if is_flipped.any() else conv.op.input(1), 4: thresholds.astype(np.int32)}
    return redo(conv.op, {**inputs, 2: None, 3: None}, like=signs.out)


def _is_negative(conv: BinaryConv) -> Array:
    """For each number of differing terms and each channel, however the kernel rounds."""
    terms, out = conv.geometry.terms, conv.out
    require(terms * len(conv.bias) < 1 << 27, "its filter is too large to try every sum")
    dot = np.clip(np.arange(terms, -terms - 1, -2, dtype=np.float32), *conv.bounds)[:, None]
    multiplier, bias = conv.multiplier, conv.bias
    merged = (terms - dot) * -multiplier + (bias + np.float32(terms) * multiplier)
    results = (dot * multiplier.astype(np.float64) + bias, dot * multiplier + bias, merged)
    zero = out.quant.zero_point if out.quant and out.is_quantized else 0
    first, *others = (to_stored(result, out) < zero for result in results)
    require(all(np.array_equal(first, other) for other in others), "a sign depends on rounding")
    require(np.isfinite(merged).all(), "a multiplier or bias is not finite")
    return np.asarray(first)
