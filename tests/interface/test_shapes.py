import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.interface.interfaces import edited, ends, notes, refusal
from tests.nets import Net, encoding, rewritten
from tflite_post.ir import DType, Op, Tensor

DYNAMIC, STATIC = (-1, 6, 6, 4), (1, 6, 6, 4)


def classifier(net):
    return net.fc(net.reshape(net.conv(net.x), [net.x.shape[0], 64]))


def recurrent(net):
    state = Tensor(DType.FLOAT32, (net.x.shape[0], 3))
    state.is_variable = True
    weights = net.normal(3, 4), net.normal(3, 3), net.normal(3)
    return net.op("UNIDIRECTIONAL_SEQUENCE_RNN", net.x, *weights, state, activation="tanh")


def built(shape, build):
    net = Net(shape=shape)
    return net.bytes(build(net), signature=True)


@pytest.mark.parametrize(
    ("shape", "build", "options", "expected"),
    [
        (DYNAMIC, classifier, {"batch": 3}, [3, 5]),
        (STATIC, lambda net: net.conv(net.x), {"batch": 3}, [3, 4, 4, 4]),
        (STATIC, lambda net: net.conv(net.x), {"input_shape": "in0=2,9,7,4"}, [2, 7, 5, 4]),
        (DYNAMIC, classifier, {"batch": 3, "input_shape": "2,6,6,4"}, [2, 5]),
        (DYNAMIC, classifier, {"batch": 3, "inputs": "conv_2d0"}, [3, 5]),
        ((-1, 2, 4), recurrent, {"batch": 1}, [1, 2, 3]),
    ],
)
def test_a_pinned_shape_reaches_the_outputs(shape, build, options, expected):
    result = edited(built(shape, build), **options)
    (given,), (returned,) = ends(result, "shape_signature")
    assert -1 not in given
    assert returned == expected
    assert list(oracle.run(result, oracle.random_inputs(result))[0].shape) == expected


@pytest.mark.parametrize(
    ("shape", "build", "options", "expected"),
    [
        (STATIC, classifier, {"input_shape": "1,8,8,4", "outputs": "conv_2d0"}, (1, 6, 6, 4)),
        ((-1, 2, 4), recurrent, {"batch": 3}, (3, 2, 3)),
        ((-1, 2, 4), recurrent, {"input_shape": "3,5,4"}, (3, 5, 3)),
    ],
)
def test_the_result_runs_at_a_shape_that_the_original_cannot_take(shape, build, options, expected):
    result = tflite_post.optimize(built(shape, build), **options)
    assert oracle.run(result, oracle.random_inputs(result))[0].shape == expected


@pytest.mark.parametrize(
    ("shape", "build", "options", "reason"),
    [
        (STATIC, classifier, {"batch": 2}, "RESHAPE 'reshape1' cannot follow"),
        (DYNAMIC, classifier, {"input_shape": "1,10,10,4"}, "would mix the elements"),
        (STATIC, classifier, {"batch": 2, "inputs": "reshape1"}, "before the cut, cannot follow"),
        (STATIC, lambda net: net.deconv(net.x), {"batch": 2}, "output is made for a batch of 1"),
        ((1, 2, 4), recurrent, {"batch": 2}, "state is made for a batch of 1"),
        (STATIC, classifier, {"input_shape": "1,6,6,8"}, "made for 4 channels"),
        (STATIC, lambda net: net.depthwise(net.x), {"input_shape": "1,6,6,2"}, "for 4 channels"),
        (STATIC, classifier, {"input_shape": "1,6,6"}, "takes 4 sizes"),
        (STATIC, classifier, {"input_shape": "inn0=1,6,6,4"}, "Nearest: 'in0'"),
        (DYNAMIC, classifier, {"input_shape": ["in0=1,6,6,4", "2,6,6,4"]}, "two shapes"),
        (DYNAMIC, classifier, {"inputs": "reshape1", "input_shape": "reshape1=1,64"}, "uncut"),
    ],
)
def test_a_shape_that_the_model_cannot_follow_is_refused(shape, build, options, reason):
    assert reason in refusal(built(shape, build), **options)


@pytest.mark.parametrize(
    ("shape", "build", "note"),
    [
        ((-1, -1, 4), lambda net: net.abs(net.x), "'input0' is still dynamic"),
        ((-1, 4), lambda net: net.where(net.x, like=DType.INT64), "it depends on the data"),
        ((3, 4), lambda net: net.abs(net.x), "no first axis that is dynamic or 1"),
        ((1, 4), lambda net: net.slice(net.x, [0, 0], [1, 2]), "does not follow the batch"),
    ],
)
def test_the_report_names_what_the_batch_did_not_settle(shape, build, note):
    assert note in notes(edited(built(shape, build), batch=2))


def test_an_unknown_op_is_not_believed_at_a_new_batch():
    net = Net()
    y = Tensor(DType.FLOAT32, STATIC, name="y")
    net.graph.add(Op("custom:Mystery", [net.x], [y]))
    result = tflite_post.optimize(net.bytes(y), batch=2)
    assert "Mystery 'y' stays dynamic: only its kernel knows it" in notes(result)


def test_pinning_twice_changes_nothing():
    once = bytes(edited(built(DYNAMIC, classifier), batch=2))
    assert bytes(edited(once, batch=2)) == once
    x = np.ones((2, 6, 6, 4), np.float32)
    oracle.assert_same_outputs(built(DYNAMIC, classifier), once, "exact", [x])


def gated_zeros(net, gate):
    zeros = net.constant(np.zeros(net.x.shape), net.x, same_quant=True)
    return net.abs(net.add(net.mul(gate, zeros), net.x))


def rescaled_relu(net):
    rows = net.reshape(net.conv(net.x), [1, 16, 4])
    return net.relu(rows, like=encoding("int8", 0.08, -128))


@pytest.mark.parametrize(
    ("dtype", "build", "lossy", "expected"),
    [
        ("float32", lambda net: gated_zeros(net, net.logistic(net.x)), False, "ABS"),
        ("float32", lambda net: gated_zeros(net, net.exp(net.x)), False, "EXP MUL ADD ABS"),
        ("int8", lambda net: gated_zeros(net, net.x), False, "ADD ABS"),
        ("int8", lambda net: gated_zeros(net, net.x), True, "ABS"),
        ("int8", rescaled_relu, False, "CONV_2D RESHAPE RELU"),
        ("int8", rescaled_relu, True, "CONV_2D RESHAPE"),
    ],
)
def test_what_a_dynamic_batch_leaves_behind_goes(dtype, build, lossy, expected):
    net = Net(dtype)
    assert rewritten(net, build(net), lossy=lossy) == expected
