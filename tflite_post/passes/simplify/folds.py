"""Constant arithmetic, such as batch norm or a bias, goes into the weights next to it.

One mechanism in each direction, under names that `--skip` can tell apart. All look through
reshapes and transposes. With quantized or float16 weights, a fold is lossy.
"""

import numpy as np

from tflite_post.analysis.weights import Weight
from tflite_post.ir import Activation, Array, DType, Tensor
from tflite_post.ops.quantization import is_per_tensor, real_range
from tflite_post.passes.simplify.channels import (
    before_moves,
    carried,
    compact,
    per_channel,
    reshaped,
)
from tflite_post.passes.simplify.precision import require_no_cancellation, require_no_overflow
from tflite_post.passes.simplify.saturation import merged_activation
from tflite_post.passes.simplify.weights import (
    channel_norms,
    new_bias,
    real_bias,
    real_weights,
    scaled_weights,
)
from tflite_post.rewrite import Fidelity, emit, redo, require, require_unshared, rule
from tflite_post.views import (
    Affine,
    Convolution,
    FullyConnected,
    Linear,
    MatMul,
    Moves,
    Sum,
    keeps_shape,
)

_MAX_SPREAD = 4  # between the factors of channels that a kernel quantizes together
_MAX_NOISE = 1 / 96  # of the result's range, from the rounding that a fold takes away


class Foldable(Affine):
    def parse(self) -> bool:
        is_quantized = is_per_tensor(self.out) and is_per_tensor(self.x)
        return (self.out.dtype is DType.FLOAT32 or is_quantized) and super().parse()


class Scale(Foldable):
    """MUL, DIV, NEG, or a constant minus x."""

    kinds = ("MUL", "DIV", "NEG", "SUB")

    def parse(self) -> bool:
        return super().parse() and self.scales


class Bias(Foldable):
    kinds = ("ADD", "SUB")

    def parse(self) -> bool:
        return super().parse() and not self.scales


@rule(Fidelity.ROUNDING)
def fold_scale_into_conv(conv: Convolution, moves: Moves, scale: Scale) -> Tensor | None:
    """conv -> mul  =>  conv"""
    return _fold_backward(conv, moves, scale)


@rule(Fidelity.ROUNDING)
def fold_bias_into_conv(conv: Convolution, moves: Moves, bias: Bias) -> Tensor | None:
    """conv -> add  =>  conv"""
    return _fold_backward(conv, moves, bias)


@rule(Fidelity.ROUNDING)
def fold_scale_into_fc(fc: FullyConnected, moves: Moves, scale: Scale) -> Tensor | None:
    """fully_connected -> mul  =>  fully_connected"""
    return _fold_backward(fc, moves, scale)


@rule(Fidelity.ROUNDING)
def fold_bias_into_fc(fc: FullyConnected, moves: Moves, bias: Bias) -> Tensor | None:
    """fully_connected -> add  =>  fully_connected"""
    return _fold_backward(fc, moves, bias)


@rule(Fidelity.ROUNDING)
def fold_scale_into_next_conv(scale: Scale, moves: Moves, conv: Convolution) -> Tensor:
    """mul -> conv  =>  conv"""
    return _fold_forward(scale, moves, conv)


@rule(Fidelity.ROUNDING)
def fold_bias_into_next_conv(bias: Bias, moves: Moves, conv: Convolution) -> Tensor:
    """add -> conv  =>  conv, where it does not pad"""
    return _fold_forward(bias, moves, conv)


@rule(Fidelity.ROUNDING)
def fold_scale_into_next_fc(scale: Scale, moves: Moves, fc: FullyConnected) -> Tensor:
    """mul -> fully_connected  =>  fully_connected"""
    return _fold_forward(scale, moves, fc)


@rule(Fidelity.ROUNDING)
def fold_bias_into_next_fc(bias: Bias, moves: Moves, fc: FullyConnected) -> Tensor:
    """add -> fully_connected  =>  fully_connected"""
    return _fold_forward(bias, moves, fc)


@rule(Fidelity.ROUNDING)
def fold_bias_across_sum(linear: Linear, total: Sum, bias: Bias) -> Tensor | None:
    """(fully_connected + y) + constant  =>  fully_connected + y"""
    is_plain = total.activation == linear.activation == "NONE" and total.x is not total.y
    if not is_plain or total.out.dtype is not DType.FLOAT32:
        return None
    if not keeps_shape(linear.out, bias.constant):
        return None
    require_unshared(linear.out, total.out)
    require_no_cancellation(bias.shift, bias.shift)
    position = total.op.inputs.index(linear.out)
    sign = -1 if total.op.kind == "SUB" and position else 1
    real = real_bias(linear) + sign * per_channel(bias.shift, linear.channels)
    shifted = redo(linear.op, _parameters(linear, linear.x, linear.weights, real))
    activation = Activation[str(bias.activation)].value
    return redo(total.op, {position: shifted}, fused_activation_function=activation)


@rule(Fidelity.ROUNDING)
def matmul_to_fc(matmul: MatMul) -> Tensor | None:
    """batch_matmul(x, constant)  =>  fully_connected(x), which can take a bias"""
    x, right, options = matmul.x, matmul.op.input(1), matmul.op.options
    weight = Weight.of(right)
    if not weight or weight.real is None or x.dtype is not matmul.out.dtype:
        return None
    stored, matrix = weight.stored, weight.values
    is_one = matrix.size == np.prod(matrix.shape[-2:]) and matrix.ndim <= x.rank
    require(is_one and not options["adj_x"], "it has several matrices, or transposes its input")
    is_symmetric = not stored.quant or (is_per_tensor(stored) and not stored.quant.zero_point)
    is_usual = right.dtype is x.dtype and x.dtype is not DType.INT16
    require(is_symmetric and is_usual, "FULLY_CONNECTED takes no such weights")
    matrix = matrix.reshape(matrix.shape[-2:])
    weights = weight.with_values(matrix if options["adj_y"] else matrix.T)
    return emit("FULLY_CONNECTED", x, weights, None, like=matmul.out, keep_num_dims=x.rank > 2)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([-1 if at == axis else 1 for at in range(rank)])


def _fold_backward(linear: Linear, trail: Moves, affine: Affine) -> Tensor | None:
    if linear.x.dtype is not linear.out.dtype:
        return None
    scale, shift = before_moves(affine, trail, linear.channels)
    code = merged_activation(linear, affine.out, str(affine.activation), scale, shift)
    weights = scaled_weights(linear, _along(scale, linear.output_axis, len(linear.filter)))
    old_bias = real_bias(linear)
    bias = old_bias * scale + shift
    require_no_overflow(bias, old_bias, scale, shift)
    inputs = _parameters(linear, linear.x, weights, bias)
    return trail.replay(redo(linear.op, inputs, affine.out, fused_activation_function=code))


def _fold_forward(affine: Affine, trail: Moves, linear: Linear) -> Tensor:
    trail.require_unshared()
    require(affine.activation == "NONE", "an activation comes in between")
    affine.require_same_shape()
    scale, shift = (_by_input(linear, carried(c, trail)) for c in (affine.scale, affine.shift))
    _require_same_input_grid(affine, linear, scale, shift)
    bias = real_bias(linear)
    if shift.any():
        pads = isinstance(linear, Convolution) and linear.pads
        require(not pads, "the convolution pads with zeros, which the shift would not reach")
        terms = real_weights(linear) * shift
        if not affine.x.is_quantized:  # integers add up exactly
            require_no_cancellation(shift, channel_norms(linear, terms))
        bias = bias + terms.sum(linear.summed_axes)
    x = trail.replay(affine.x)
    return redo(linear.op, _parameters(linear, x, scaled_weights(linear, scale), bias))


def _by_input(linear: Linear, constant: Array) -> Array:
    """A constant over the input's channels, as it meets the weights."""
    constant = compact(constant, constant.ndim)
    if constant.size == 1:  # the only kind that a dynamic number of channels allows
        return constant.reshape(())
    shape, taken, count = linear.x.dims, linear.filter[linear.input_axis], linear.channels
    if isinstance(linear, FullyConnected):
        return per_channel(reshaped(constant, shape, (-1, taken)), taken)
    vector = per_channel(constant, shape[-1])
    if linear.op.kind == "DEPTHWISE_CONV_2D":
        return np.repeat(vector, count // len(vector))
    if len(vector) == taken:
        return _along(vector, linear.input_axis, len(linear.filter))
    groups = vector.reshape(-1, 1, 1, taken)
    return np.repeat(groups, count // len(groups), axis=0)


def _require_same_input_grid(affine: Affine, linear: Linear, scale: Array, shift: Array) -> None:
    """A quantized kernel must see its input about as finely as before, and no more of it."""
    if linear.is_hybrid:
        is_even = np.abs(scale).max() <= _MAX_SPREAD * np.abs(scale).min() and not shift.any()
        require(is_even, "the kernel would quantize its input more coarsely")
    if affine.out.quant and affine.out.is_quantized:
        reached = np.array([affine.scale * end + affine.shift for end in real_range(affine.x)])
        (low, high), step = real_range(affine.out), affine.out.quant.scale
        fits = low - step <= reached.min() and reached.max() <= high + step
        require(fits, "the arithmetic can saturate")
        noise = step * channel_norms(linear, real_weights(linear)).max()
        low, high = real_range(linear.out)
        require(noise <= _MAX_NOISE * (high - low), "the result would move by too many steps")


def _parameters(linear: Linear, x: Tensor, weights: Tensor, bias: Array) -> dict[int, Tensor]:
    inputs = {linear.op.inputs.index(linear.x): x, 1: weights}
    is_same = not x.is_quantized and np.array_equal(bias, real_bias(linear))
    if not is_same and (linear.bias or bias.any()):
        inputs[linear.bias_position] = new_bias(linear, bias, x, weights)
    return inputs
