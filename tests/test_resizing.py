"""Apps resize inputs that a file does not call dynamic, and a result has to follow."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.format import objects
from tests.nets import Net
from tflite_post.ir import DType


def upsampled_to_input(n, x):
    size = n.strided_slice(n.shape(x, like=DType.INT32, out_type=2), [1], [3], [1])
    return n.resize_nearest_neighbor(n.conv(x, padding="same", stride=2), size)


def strided(n, x):
    return n.conv(n.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), stride=2)


SIZE_BOUND = {
    "shape": upsampled_to_input,
    "pad": strided,
    "resize": lambda n, x: n.abs(n.resize_bilinear(x, [8, 8])),
    "slice": lambda n, x: n.abs(n.slice(x, [0, 0, 0, 0], [-1, 8, 8, -1])),
    "mean": lambda n, x: n.div(n.sum(x, [1, 2]), 64),
    "batch": lambda n, x: n.reshape(n.sum(x, [0]), [-1]),
}


def model_of(name):
    net = Net(shape=(1, 8, 8, 3))
    return net.bytes(SIZE_BOUND[name](net, net.x))


@pytest.mark.parametrize("shape", [(1, 9, 9, 3), (2, 16, 12, 3)])
@pytest.mark.parametrize("name", SIZE_BOUND)
def test_a_result_follows_a_resized_input(name, shape):
    original = model_of(name)
    inputs = oracle.random_inputs(original, shapes=[shape])
    oracle.assert_same_outputs(original, tflite_post.optimize(original), "exact", inputs)


@pytest.mark.parametrize(
    "options", [{"batch": 1}, {"input_shape": (1, 8, 8, 3)}, {"target": "micro"}], ids=str
)
@pytest.mark.parametrize("name", ["shape", "pad", "resize", "slice"])
def test_a_pinned_size_allows_the_rewrite(name, options):
    report = tflite_post.optimize(model_of(name), **options).report
    assert report.after.ops.total() < report.before.ops.total()


def test_a_constant_reshape_pins_the_sizes_behind_it():
    net = Net(shape=(1, 192))
    result = tflite_post.optimize(net.bytes(strided(net, net.reshape(net.x, [1, 8, 8, 3]))))
    assert oracle.op_names(result) == ["RESHAPE", "CONV_2D"]


def test_weights_pin_the_channels():
    net = Net(shape=(1, 3, 8, 8))
    x = net.mul(net.transpose(net.x, [0, 2, 3, 1]), [0.5, 1, 2])
    assert oracle.op_names(tflite_post.optimize(net.bytes(net.conv(x)))) == ["TRANSPOSE", "CONV_2D"]


def test_a_static_file_stays_static():
    net = Net()
    y = net.transpose(net.abs(net.neg(net.transpose(net.x, [0, 3, 1, 2]))), [0, 2, 3, 1])
    result = tflite_post.optimize(net.bytes(y))
    tensors = objects.unpack(bytes(result)).subgraphs[0].tensors
    assert result.report.fired
    assert all(t.shapeSignature is None and list(t.shape) == [1, 6, 6, 4] for t in tensors)


def test_input_shape_can_keep_a_dynamic_size():
    net = Net(shape=(-1, 8, 8, 3))
    original = net.bytes(strided(net, net.x))
    result = tflite_post.optimize(original, input_shape="-1,8,8,3")
    assert oracle.op_names(result) == ["CONV_2D"]
    assert oracle.run(result, [np.zeros((2, 8, 8, 3), np.float32)])[0].shape == (2, 4, 4, 4)
    with pytest.raises(tflite_post.RequestError, match="-1 keeps a size dynamic"):
        tflite_post.optimize(original, input_shape="-1,-1,8,3")


def test_a_lowering_that_needs_static_sizes_says_so():
    net = Net(shape=(1, 5, 8))
    result = tflite_post.optimize(net.bytes(net.fc(net.x, keep_num_dims=True)), runtime="1.14")
    assert any("only the sizes that the file states" in note for note in result.report.notes)
