"""Tables of one-line models for the value rules, and what must become of each."""

import numpy as np
import pytest

from tests import oracle
from tests.nets import Net, optimized
from tflite_post.ir import Tensor

PER_CHANNEL = [2, -0.5, 1, -1.5]
POSITIVE = [2, 0.75, 1, 1.5]


class Example:
    """`build(net, x)` gives the outputs. `options` go to `optimize`."""

    def __init__(self, build, expected, dtype="float32", shape=(1, 6, 6, 4), quant=..., **options):
        self.build, self.expected, self.options = build, expected, options
        self.input = dtype, shape, quant

    def optimized(self):
        net = Net(*self.input)
        outputs = self.build(net, net.x)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return optimized(net, *outputs, **self.options)

    def assert_leaves_its_ops(self):
        result = self.optimized()
        left = " ".join(oracle.op_names(result))
        assert left == self.expected, (left, result.report.declined)

    def assert_gives_its_reason(self):
        declined = self.optimized().report.declined
        assert self.expected in [f"{rule}: {reason}" for rule, _, reason in declined], declined


def table(**examples):
    return pytest.mark.parametrize("example", examples.values(), ids=list(examples))


def shared(rule):
    return f"{rule}: a value in between has another reader, or is an output"


def half(net, value):
    """A constant as a float16 model keeps it."""
    return net.dequantize(Tensor.constant(np.asarray(value, np.float16)))
