"""Tables of one-line models for the rules, and what must become of each."""

import numpy as np
import pytest

from tests import oracle
from tests.nets import Net, optimized
from tflite_post.ir import DType, Tensor

IMAGE = (1, 6, 6, 4)
BOOL, INT32 = DType.BOOL, DType.INT32
PER_CHANNEL = [2, -0.5, 1, -1.5]
POSITIVE = [2, 0.75, 1, 1.5]


class Example:
    """`build(net, x)` gives the outputs. `options` go to `optimize`."""

    def __init__(self, build, expected, dtype="float32", shape=IMAGE, quant=..., **options):
        self.build, self.expected, self.options = build, expected, options
        self.input = dtype, shape, quant

    def optimized(self):
        net = Net(*self.input)
        outputs = self.build(net, net.x)
        return self.checked(net, outputs if isinstance(outputs, tuple) else (outputs,))

    def checked(self, net, outputs):
        return optimized(net, *outputs, **self.options)

    def assert_leaves_its_ops(self):
        result = self.optimized()
        left = " ".join(oracle.op_names(result))
        assert left == self.expected, (left, result.report.declined)

    def assert_gives_its_reason(self):
        declined = self.optimized().report.declined
        assert self.expected in [f"{rule}: {reason}" for rule, _, reason in declined], declined


class Move(Example):
    """For rules that move data: also run under XNNPACK, and only a reason's start is given."""

    def __init__(self, build, expected, shape=IMAGE, dtype="float32", **options):
        super().__init__(build, expected, dtype, shape, **options)

    def checked(self, net, outputs):
        original = net.bytes(*outputs)
        inputs = oracle.random_inputs(original, dynamic_size=7)
        result = optimized(net, *outputs, inputs=inputs, **self.options)
        if result.report.fired and self.input[0] == "float32":
            runs = (oracle.run(model, inputs, xnnpack=True) for model in (original, result))
            for before, after in zip(*runs, strict=True):
                np.testing.assert_allclose(after, before, 1e-4, 1e-4, strict=True)
        return result

    def assert_gives_its_reason(self):
        lines = [f"{rule}: {reason}" for rule, _, reason in self.optimized().report.declined]
        assert any(line.startswith(self.expected) for line in lines), lines


def table(**examples):
    return pytest.mark.parametrize("example", examples.values(), ids=list(examples))


def shared(rule):
    return f"{rule}: a value in between has another reader, or is an output"


def half(net, value):
    """A constant as a float16 model keeps it."""
    return net.dequantize(Tensor.constant(np.asarray(value, np.float16)))


def opaque(net, value):
    """Integers that the optimizer cannot know, although they never change."""
    flag = net.cast(net.less(net.input(shape=(1,)), np.float32(-1e30), like=BOOL), "int32")
    return net.add(flag, value)
