"""A result must also work on the default delegate, and with its target on TFLite Micro."""

import numpy as np
import pytest

from tests import oracle
from tests.nets import Net
from tflite_post import MismatchError, compare, optimize
from tflite_post.ir import DType, Tensor
from tflite_post.runtime.session import Kernels
from tflite_post.validate import Job, check


def returning_a_constant(is_folded):
    """XNNPACK unpacks a constant behind a DEQUANTIZE for itself, and never writes the output."""
    net = Net("int8", (2, 8))
    constant = net.constant(np.abs(net.normal(2, 8)) + 1, net.x)
    returned = net.dequantize(constant if is_folded else net.relu(constant))
    returned.name = "returned"
    total = net.add(returned, net.dequantize(net.x))
    total.name = "total"
    return net.bytes(returned, total)


def test_what_only_the_default_delegate_gets_wrong_is_a_fault():
    original, folded = returning_a_constant(False), returning_a_constant(True)
    inputs = oracle.random_inputs(original)
    delegated, builtin = (oracle.run(folded, inputs, xnnpack) for xnnpack in (True, False))
    np.testing.assert_equal(builtin, oracle.run(original, inputs))
    if np.array_equal(delegated[0], builtin[0]):
        pytest.skip("this release of XNNPACK returns the constant")
    (fault,) = compare(original, folded).faults
    assert "the default delegate" in fault


def comparing(scale):
    net = Net("int8", (2, 4), quant=(scale, 0))
    return net.bytes(net.greater(net.x, net.input("int8", (2, 4), (scale, 0)), like=DType.BOOL))


def test_a_result_for_micro_is_run_there():
    pytest.importorskip("tflite_micro")
    checked = optimize(comparing(0.5), target="micro", strip_names=True).report.check.checked
    assert "The result also runs on TFLite Micro." in checked
    with pytest.raises(MismatchError, match=r"does not run on TFLite Micro: .* of GREATER"):
        optimize(comparing(2.0), target="micro", strip_names=True)


def checked_for_micro(content):
    """Without the pipeline, which may lower or refuse what TFLite Micro gets wrong."""
    return check(Job(content, content, device_kernels=(Kernels.MICRO,)))


def test_an_op_that_tflite_micro_gets_wrong_is_named():
    pytest.importorskip("tflite_micro")
    net = Net("int16", (1, 4, 4, 4))
    y = net.deconv(net.relu(net.x))
    bias = y.producer.input(3)
    narrow = Tensor.constant(bias.value.astype(np.int32), bias.quant)
    bias.dtype, bias.data = narrow.dtype, narrow.data
    (fault,) = checked_for_micro(net.bytes(net.relu(y))).faults
    assert f"TRANSPOSE_CONV '{y.name}' differs between TFLite Micro and LiteRT" in fault


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_kernels_that_round_differently_raise_no_alarm(dtype):
    pytest.importorskip("tflite_micro")
    net = Net(dtype)
    y = net.x
    for _ in range(8):
        y = net.conv(y, padding="same", like=net.x)
    found = checked_for_micro(net.bytes(net.mean(y, [1, 2], like=net.x)))
    assert found.faults == []
    assert "There, 9 of its 9 ops were compared with LiteRT's, and agree." in found.checked
