"""Constant arithmetic, such as batch norm or a bias, goes into the weights next to it.

One mechanism in each direction, under names that `--skip` can tell apart. All look through
reshapes and transposes. With quantized or float16 weights, a fold is lossy.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tflite_post.analysis.quantization import is_per_tensor, real_range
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
from tflite_post.rules.channels import carried, per_channel, reshaped
from tflite_post.rules.saturation import merged_activation
from tflite_post.rules.weights import new_bias, real_bias, real_weights, scaled_weights
from tflite_post.views import (
    Affine,
    Convolution,
    FullyConnected,
    Linear,
    Reshape,
    Sum,
    Trail,
    Transpose,
    keeps_shape,
    trails,
)

_MOST_SPREAD = 4  # between the factors of channels that a kernel quantizes together


class Foldable(Affine):
    def parse(self) -> bool:
        is_real = self.out.dtype is DType.FLOAT32 or (
            is_per_tensor(self.out) and is_per_tensor(self.x)
        )
        return is_real and super().parse()


class Scale(Foldable):
    """MUL, DIV, NEG, or a constant minus x."""

    kinds = ("MUL", "DIV", "NEG", "SUB")

    def parse(self) -> bool:
        return super().parse() and self.scales


class Bias(Foldable):
    kinds = ("ADD", "SUB")

    def parse(self) -> bool:
        return super().parse() and not self.scales


class MatMul(View):
    kinds = ("BATCH_MATMUL",)


@rule(Fidelity.ROUNDING)
def fold_scale_into_conv(scale: Scale) -> Tensor | None:
    """conv -> mul  =>  conv"""
    return _fold_backward(Convolution, scale)


@rule(Fidelity.ROUNDING)
def fold_bias_into_conv(bias: Bias) -> Tensor | None:
    """conv -> add  =>  conv"""
    return _fold_backward(Convolution, bias)


@rule(Fidelity.ROUNDING)
def fold_scale_into_fc(scale: Scale) -> Tensor | None:
    """fully_connected -> mul  =>  fully_connected"""
    return _fold_backward(FullyConnected, scale)


@rule(Fidelity.ROUNDING)
def fold_bias_into_fc(bias: Bias) -> Tensor | None:
    """fully_connected -> add  =>  fully_connected"""
    return _fold_backward(FullyConnected, bias)


@rule(Fidelity.ROUNDING)
def fold_scale_into_next_conv(conv: Convolution) -> Tensor | None:
    """mul -> conv  =>  conv"""
    return _fold_forward(Scale, conv)


@rule(Fidelity.ROUNDING)
def fold_bias_into_next_conv(conv: Convolution) -> Tensor | None:
    """add -> conv  =>  conv, where it does not pad"""
    return _fold_forward(Bias, conv)


@rule(Fidelity.ROUNDING)
def fold_scale_into_next_fc(fc: FullyConnected) -> Tensor | None:
    """mul -> fully_connected  =>  fully_connected"""
    return _fold_forward(Scale, fc)


@rule(Fidelity.ROUNDING)
def fold_bias_into_next_fc(fc: FullyConnected) -> Tensor | None:
    """add -> fully_connected  =>  fully_connected"""
    return _fold_forward(Bias, fc)


@rule(Fidelity.ROUNDING)
def fold_bias_across_sum(linear: Linear, total: Sum, bias: Bias) -> Tensor | None:
    """(fully_connected + y) + constant  =>  fully_connected + y"""
    is_plain = total.activation == linear.activation == "NONE" and total.x is not total.y
    if (
        not is_plain
        or total.out.dtype is not DType.FLOAT32
        or not keeps_shape(linear.out, bias.constant)
    ):
        return None
    require_unshared(linear.out, total.out)
    position = total.op.inputs.index(linear.out)
    sign = -1 if total.op.kind == "SUB" and position else 1
    real = real_bias(linear) + sign * per_channel(bias.shift, linear.filter[linear.output_axis])
    shifted = redo(
        linear.op, {linear.bias_position: new_bias(linear, real, linear.x, linear.weights)}
    )
    activation = Activation[str(bias.activation)].value
    return redo(total.op, {position: shifted}, fused_activation_function=activation)


@rule(Fidelity.ROUNDING)
def matmul_to_fc(matmul: MatMul) -> Tensor | None:
    """batch_matmul(x, constant)  =>  fully_connected(x), which can take a bias"""
    x, right, options = matmul.x, matmul.op.input(1), matmul.op.options
    if constant_value(right) is None or x.shape is None or x.dtype is not matmul.out.dtype:
        return None
    unpacking = right.producer
    stored = unpacking.input(0) if unpacking else right
    matrix = known(stored.value, "its weights are bit-packed")
    is_one = matrix.size == np.prod(matrix.shape[-2:]) and matrix.ndim <= len(x.shape)
    require(is_one and not options["adj_x"], "it has several matrices, or transposes its input")
    is_symmetric = not stored.quant or (is_per_tensor(stored) and not stored.quant.zero_point)
    require(
        is_symmetric and right.dtype is x.dtype is not DType.INT16,
        "FULLY_CONNECTED takes no such weights",
    )
    matrix = matrix.reshape(matrix.shape[-2:])
    weights = Tensor.constant(matrix if options["adj_y"] else matrix.T, stored.quant)
    weights = redo(unpacking, {0: weights}) if unpacking else weights
    return emit(
        "FULLY_CONNECTED", x, weights, None, like=matmul.out, keep_num_dims=len(x.shape) > 2
    )


def _layout_trails(end: Tensor) -> Iterator[Trail[Reshape | Transpose]]:
    views: tuple[type[Reshape | Transpose], ...] = (Transpose, Reshape)
    return trails(end, *views)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([-1 if at == axis else 1 for at in range(rank)])


def _fold_backward(view: type[Linear], affine: Affine) -> Tensor | None:
    for trail in _layout_trails(affine.x):
        if (linear := view.behind(trail.source)) and linear.x.dtype is linear.out.dtype:
            trail.require_unshared()
            require(not affine.widens, "the constant broadcasts the result to a larger shape")
            scale, shift = (
                per_channel(
                    carried(constant, trail.steps[::-1], backward=True),
                    linear.filter[linear.output_axis],
                )
                for constant in (affine.scale, affine.shift)
            )
            activation = merged_activation(linear, affine.out, str(affine.activation), scale, shift)
            weights = scaled_weights(linear, _along(scale, linear.output_axis, len(linear.filter)))
            inputs = _parameters(linear, linear.x, weights, real_bias(linear) * scale + shift)
            code = Activation[activation].value
            return trail.replay(redo(linear.op, inputs, affine.out, fused_activation_function=code))
    return None


def _fold_forward(view: type[Affine], linear: Linear) -> Tensor | None:
    for trail in _layout_trails(linear.x):
        if affine := view.behind(trail.source):
            trail.require_unshared()
            require(affine.activation == "NONE", "an activation comes in between")
            require(not affine.widens, "the constant broadcasts the result to a larger shape")
            scale, shift = (
                _by_input(linear, carried(constant, trail.steps, backward=False))
                for constant in (affine.scale, affine.shift)
            )
            _require_same_input_grid(affine, linear, scale, shift)
            bias = real_bias(linear)
            if shift.any():
                pads = isinstance(linear, Convolution) and linear.pads
                require(
                    not pads, "the convolution pads with zeros, which the shift would not reach"
                )
                others = tuple(a for a in range(len(linear.filter)) if a != linear.output_axis)
                bias = bias + (real_weights(linear) * shift).sum(others)
            x = trail.replay(affine.x)
            return redo(linear.op, _parameters(linear, x, scaled_weights(linear, scale), bias))
    return None


def _by_input(linear: Linear, constant: Array) -> Array:
    """A constant over the input's channels, as it meets the weights."""
    shape, taken, count = (
        linear.x.shape or (),
        linear.filter[linear.input_axis],
        linear.filter[linear.output_axis],
    )
    if isinstance(linear, FullyConnected):
        return per_channel(reshaped(constant, shape, (-1, taken)), taken)
    require(shape[-1] > 0, "the number of channels is dynamic")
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
        is_even = np.abs(scale).max() <= _MOST_SPREAD * np.abs(scale).min() and not shift.any()
        require(is_even, "the kernel would quantize its input more coarsely")
    if affine.out.quant and affine.out.is_quantized:
        reached = np.array([affine.scale * end + affine.shift for end in real_range(affine.x)])
        (low, high), step = real_range(affine.out), affine.out.quant.scale
        require(
            low - step <= reached.min() and reached.max() <= high + step,
            "the arithmetic can saturate",
        )
        others = tuple(a for a in range(len(linear.filter)) if a != linear.output_axis)
        noise = step * np.sqrt(np.square(real_weights(linear)).sum(others)).max()
        low, high = real_range(linear.out)
        require(noise <= (high - low) / 96, "the result would move by too many steps")


def _parameters(linear: Linear, x: Tensor, weights: Tensor, bias: Array) -> dict[int, Tensor]:
    inputs = {linear.op.inputs.index(linear.x): x, 1: weights}
    is_same = not x.is_quantized and np.array_equal(bias, real_bias(linear))
    if not is_same and (linear.bias or bias.any()):
        inputs[linear.bias_position] = new_bias(linear, bias, x, weights)
    return inputs
