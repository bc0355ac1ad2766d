"""Tables of cases for the rules that move data about."""

import numpy as np
import pytest

from tests import oracle
from tests.nets import Net, optimized
from tflite_post.ir import DType

IMAGE = (1, 6, 6, 4)
BOOL, INT32 = DType.BOOL, DType.INT32


def case(build, expected, shape=IMAGE, dtype="float32", **options):
    """`build(net, x)` gives the output, or a tuple of them. `options` go to `optimize`."""
    return build, expected, shape, dtype, options


def table(**cases):
    return pytest.mark.parametrize("row", cases.values(), ids=cases.keys())


def result_of(row):
    """Checked on the builtin kernels and, unless it is quantized, under XNNPACK."""
    build, _, shape, dtype, options = row
    net = Net(dtype, shape)
    outputs = build(net, net.x)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    original = net.bytes(*outputs)
    inputs = oracle.random_inputs(original, dynamic_size=7)
    result = optimized(net, *outputs, inputs=inputs, **options)
    if result.report.fired and dtype == "float32":
        runs = (oracle.run(model, inputs, xnnpack=True) for model in (original, result))
        for before, after in zip(*runs, strict=True):
            np.testing.assert_allclose(after, before, 1e-4, 1e-4, strict=True)
    return result


def assert_leaves(row):
    result = result_of(row)
    left = " ".join(oracle.op_names(result))
    assert left == row[1], (left, result.report.declined)


def assert_declines(row):
    lines = [f"{rule}: {reason}" for rule, _, reason in result_of(row).report.declined]
    assert any(line.startswith(row[1]) for line in lines), lines


def shared(rule):
    return f"{rule}: a value in between has another reader, or is an output"


def opaque(net, value):
    """Integers that the optimizer cannot know, although they never change."""
    flag = net.cast(net.less(net.input(shape=(1,)), np.float32(-1e30), like=BOOL), "int32")
    return net.add(flag, value)
