"""Larq Compute Engine. Its convolution gives `clamp(dot) * multiplier + bias`, or packed signs."""

from collections.abc import Iterator, Sequence

import numpy as np

from tflite_post.format.custom_options import write_integers
from tflite_post.ir import Array, DType, Op, Tensor
from tflite_post.ops import larq
from tflite_post.ops.quantization import to_stored
from tflite_post.passes.simplify.channels import before_moves, per_channel
from tflite_post.passes.simplify.formulas import is_number
from tflite_post.passes.simplify.precision import as_float32
from tflite_post.passes.simplify.saturation import activation_with
from tflite_post.rewrite import Fidelity, View, emit, known, redo, require, require_unshared, rule
from tflite_post.runtime.larq_kernels import pack
from tflite_post.views import Affine, Binary, Clamp, Moves

_PADS_ZEROS = "with zero padding, the optimized kernels take only a plain float output"
_SIGN_IN_DOUBT = "a sign depends on rounding"
_MAX_SUMS = 1 << 25


class Signs(View):
    kinds = (larq.QUANTIZE,)


class Threshold(Binary):
    """`x >= y`, in either spelling."""

    kinds = ("GREATER_EQUAL", "LESS_EQUAL")

    def parse(self) -> bool:
        left, right = self.op.operands
        self.x, self.y = (left, right) if self.op.kind == "GREATER_EQUAL" else (right, left)
        return self.x.dtype is DType.FLOAT32


class BinaryConv(View):
    """An LceBconv2d that gives numbers, and no packed signs."""

    kinds = (larq.CONV,)

    def parse(self) -> bool:
        multiplier, bias = (tensor.value if tensor else None for tensor in self.op.inputs[2:4])
        if multiplier is None or bias is None:
            return False
        self.multiplier, self.bias = multiplier, bias
        self.geometry = larq.Geometry(self.op)
        return True

    def results(self, multiplier: Array, bias: Array) -> list[Array]:
        """A table of results by dot product (highest first) and channel, for each way to round."""
        terms = self.geometry.terms
        require(terms * len(bias) < _MAX_SUMS, "its filter is too large to try every sum")
        step = 1 if self.geometry.pads_zeros else 2
        dots = np.arange(terms, -terms - 1, -step, dtype=np.float32)
        dot = np.clip(dots, *self.geometry.bounds)[:, None]
        merged_bias = bias + np.float32(terms) * multiplier
        return [
            dot * multiplier + bias,
            merged_bias - (terms - dot) * multiplier,
            (dot * multiplier.astype(np.float64) + bias).astype(np.float32),
        ]


@rule(Fidelity.EXACT)
def take_signs_directly(test: Threshold, signs: Signs) -> Tensor:
    """x >= t -> LceQuantize  =>  LceQuantize(x - t), or of x where t is 0"""
    if is_number(test.y, 0, beside=test.x):
        return redo(signs.op, {0: test.x})
    require_unshared(test.out)
    return redo(signs.op, {0: emit("SUB", test.x, test.y)})


@rule(Fidelity.ROUNDING)
def fold_arithmetic_into_bconv(conv: BinaryConv, trail: Moves, affine: Affine) -> Tensor | None:
    """LceBconv2d -> mul, add  =>  LceBconv2d"""
    if conv.out.dtype is not DType.FLOAT32:
        return None
    scale, shift = before_moves(affine, trail, len(conv.bias))
    multiplier, bias = as_float32(conv.multiplier * scale), as_float32(conv.bias * scale + shift)
    for later in () if trail.steps else _ways_to_signs(affine.out, len(bias)):
        before = [_after(y, [affine, *later]) for y in conv.results(conv.multiplier, conv.bias)]
        after = [_after(y, later) for y in conv.results(multiplier, bias)]
        _agreed([y < 0 for y in (*before, *after)])
    value = trail.replay(redo(conv.op, {2: multiplier, 3: bias}))
    return value if affine.activation == "NONE" else emit(str(affine.activation), value)


def _ways_to_signs(tensor: Tensor, channels: int, depth: int = 4) -> Iterator[list[Affine]]:
    """Each chain of per-channel arithmetic that leads from a tensor to an LceQuantize.

    Dot products are integers, so with round constants many results lie right at zero.
    """
    for reader in [reader for reader in tensor.readers if isinstance(reader, Op)]:
        if Signs.of(reader):
            yield []
        step = Affine.of(reader)
        if not depth or not step or step.widens:
            continue
        if all(c.size == 1 or c.size == c.shape[-1] == channels for c in (step.scale, step.shift)):
            yield from ([step, *rest] for rest in _ways_to_signs(step.out, channels, depth - 1))


def _after(results: Array, steps: Sequence[Affine]) -> Array:
    """What these steps make of a table of results by channel."""
    for step in steps:
        scale, shift = (per_channel(c, results.shape[-1]) for c in (step.scale, step.shift))
        results = (results * scale + shift).astype(np.float32)
    return results


def _agreed(signs: Sequence[Array]) -> Array:
    require(all(np.array_equal(signs[0], other) for other in signs), _SIGN_IN_DOUBT)
    return signs[0]


@rule(Fidelity.EXACT)
def fuse_activation_into_bconv(conv: BinaryConv, clamp: Clamp) -> Tensor | None:
    """LceBconv2d -> relu  =>  LceBconv2d[relu]"""
    if conv.out.dtype is not DType.FLOAT32:
        return None
    require_unshared(conv.out)
    is_bare = (conv.multiplier == 1).all() and not conv.bias.any()
    require(is_bare, "its activation would come before its multiplier and bias")
    require(not conv.geometry.pads_zeros, _PADS_ZEROS)
    activation = activation_with(conv.geometry.bounds.clamped(clamp.bounds), larq.ACTIVATIONS)
    options = {**conv.geometry.options, "fused_activation_function": activation}
    changed = conv.op.replace()
    changed.extras = changed.extras._replace(custom_options=write_integers(options))
    return redo(changed)


@rule(Fidelity.EXACT)
def pack_bconv_output(conv: BinaryConv, signs: Signs) -> Tensor:
    """LceBconv2d -> LceQuantize  =>  LceBconv2d with thresholds, and a packed output"""
    require_unshared(conv.out)
    require(not conv.geometry.pads_zeros, _PADS_ZEROS)
    filters = known(conv.op.input(1).value, "its filter is computed")
    # A packed bit is set where more than a threshold of terms differ. Where the multiplier is
    # negative, that holds for the negated filter.
    thresholds = (~_is_negative(conv)).sum(0, dtype=np.int32) - np.int32(1)
    inputs: dict[int, Array | None] = {2: None, 3: None, 4: thresholds}
    if (is_flipped := conv.multiplier < 0).any():
        negated = filters ^ pack(np.ones(conv.geometry.depth, bool))
        inputs[1] = np.where(is_flipped[:, None, None, None], negated, filters)
    return redo(conv.op, inputs, like=signs.out)


def _is_negative(conv: BinaryConv) -> Array:
    """Whether the result is negative in every kernel, by count of differing terms and channel."""
    results = conv.results(conv.multiplier, conv.bias)
    require(np.isfinite(results).all(), "a multiplier or bias is not finite")
    quant = conv.out.encoding[1]
    if quant is None:
        return _agreed([result < 0 for result in results])
    # Kernels merge scale and zero point into their constants, and break ties in different ways.
    largest = conv.geometry.terms * np.abs(conv.multiplier) + np.abs(conv.bias) + 128 * quant.scale
    doubt = 4 * np.finfo(np.float32).eps * largest
    stored = [to_stored(results[-1] + error, conv.out) for error in (-doubt, doubt)]
    return _agreed([value < quant.zero_point for value in stored])
