"""Ops that compute `weights * x + bias`."""

from collections.abc import Collection
from typing import ClassVar

from tflite_post.ir import DType, Padding, Tensor, is_static
from tflite_post.ops import definition
from tflite_post.ops import kinds as families
from tflite_post.ops.operands import reach
from tflite_post.rewrite import View
from tflite_post.views.elementwise import Activated


class Linear(Activated):
    kinds: ClassVar[Collection[str]] = families.LINEAR

    def parse(self) -> bool:
        op = self.op
        self.weights = op.input(1)
        self.bias_position = families.bias_position(op.kind)
        self.bias = op.optional_input(self.bias_position)
        self.output_axis, self.input_axis = definition(op.kind).channel_axes
        self.filter = self.weights.dims
        is_plain = not (op.options.get("weights_format") or op.options.get("quant_spec"))
        is_plain &= self.weights.dtype.bits <= 32
        is_plain &= not any(t.is_per_channel for t in (self.x, self.out))
        return is_plain and is_static(self.filter) and 0 not in self.filter

    @property
    def channels(self) -> int:
        """The number of output channels."""
        return self.filter[self.output_axis]

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """The axes of the weights that go into one output channel."""
        return tuple(axis for axis in range(len(self.filter)) if axis != self.output_axis)

    @property
    def is_hybrid(self) -> bool:
        """Whether its kernel quantizes a float input on the fly."""
        return self.x.dtype is DType.FLOAT32 and self.weights.dtype is not DType.FLOAT32


class MatMul(View):
    kinds = ("BATCH_MATMUL",)

    @property
    def sources(self) -> list[Tensor]:
        return self.op.operands


class FullyConnected(Linear):
    kinds = ("FULLY_CONNECTED",)


class Convolution(Linear):
    kinds: ClassVar[Collection[str]] = families.CONVOLUTIONS

    @property
    def axes(self) -> str:
        """The letters by which its options name the spatial axes."""
        return definition(self.op.kind).spatial

    @property
    def spans(self) -> list[int]:
        """How many cells the kernel reaches along each of `axes`."""
        kernel = self.filter[:3] if len(self.axes) == 3 else self.filter[1:3]
        dilations = (self.op.options.get(f"dilation_{axis}_factor") or 1 for axis in self.axes)
        return list(map(reach, kernel, dilations))

    @property
    def is_transposed(self) -> bool:
        return self.op.kind in families.TRANSPOSED

    @property
    def pads(self) -> bool:
        """Whether any result may see cells from outside the input."""
        is_same = self.op.options["padding"] == Padding.SAME
        return self.is_transposed or (is_same and max(self.spans) > 1)
