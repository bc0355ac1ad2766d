"""What `--target micro` gives is right with the vendors' kernels."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.devices import stored_inputs, trial
from tests.nets import Net, encoding
from tflite_post.format import read
from tflite_post.ir import CUSTOM, DType, Op, Tensor
from tflite_post.targets.micro.kernels import ESP_NN

WIDE = encoding("int8", 0.4)


def narrow_bias(n, x):
    y = n.deconv(x)
    bias = y.producer.input(3)
    narrow = Tensor.constant(bias.value.astype(np.int32), bias.quant)
    bias.dtype, bias.data = narrow.dtype, narrow.data
    return y


def per_tensor_fc(n, x, **options):
    return n.fc(x, weights=n.constant(n.normal(5, x.shape[-1]) / 4, encoding("int8", 1)), **options)


FORMS = {
    "relu_after_deconv": (lambda n, x: n.relu(n.deconv(x)), "int8", (1, 6, 6, 4)),
    "deconv_with_relu": (lambda n, x: n.deconv(x, activation="relu"), "int8", (1, 6, 6, 4)),
    "int16_deconv": (narrow_bias, "int16", (1, 4, 4, 4)),
    "reshapes_around_fc": (
        lambda n, x: n.reshape(per_tensor_fc(n, n.reshape(x, [6, 8])), [1, 6, 5]),
        "int8",
        (1, 6, 8),
    ),
    "fc_of_three_axes": (lambda n, x: per_tensor_fc(n, x, keep_num_dims=True), "int8", (1, 6, 8)),
    "fc_of_four_axes": (lambda n, x: per_tensor_fc(n, x, keep_num_dims=True), "int8", (1, 4, 2, 4)),
    "float_maximum": (lambda n, x: n.maximum(x, 0.5), "float32", (2, 3, 2, 3, 4)),
    "fc_of_five_axes": (lambda n, x: n.fc(x, keep_num_dims=True), "int8", (1, 2, 3, 2, 8)),
    "int16_fc": (lambda n, x: n.fc(x), "int16", (3, 8)),
    "transpose": (lambda n, x: n.transpose(x, [4, 2, 0, 3, 1]), "int8", (2, 3, 4, 5, 6)),
    "maximum": (lambda n, x: n.maximum(x, n.normal(2, 3, 2, 1, 4)), "int8", (2, 3, 2, 3, 4)),
    "matmul": (lambda n, x: n.batch_matmul(x, x, like=WIDE), "int8", (2, 3, 2, 4, 4)),
    "pad_of_a_batch": (
        lambda n, x: n.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        "int8",
        (2, 3, 3, 4),
    ),
    "pad_of_the_batch": (
        lambda n, x: n.pad(x, [[1, 0], [0, 0], [0, 0], [0, 1]]),
        "int8",
        (1, 3, 3, 4),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_result_is_right_with_cmsis_nn(cortex_m, name):
    build, dtype, shape = FORMS[name]
    net = Net(dtype, shape)
    original = net.bytes(build(net, net.x))
    result = tflite_post.optimize(original, target="micro", lossy=dtype == "int16")
    inputs = oracle.random_inputs(original)
    found = trial(cortex_m, result, inputs, oracle.run(original, inputs))
    assert found.error <= 1 / 256, found.log


def test_the_default_target_keeps_a_relu_out_of_a_transposed_convolution(cortex_m):
    net = Net("int8")
    fused = net.deconv(net.input("int8"), activation="relu")
    original = net.bytes(net.relu(net.deconv(net.x)), fused)
    result = tflite_post.optimize(original)
    assert oracle.op_names(result).count("RELU") == 1
    assert trial(cortex_m, original, stored_inputs(original)).error > 0.05


def uneven_convolutions(model):
    return [op for op in read(bytes(model)).ops() if ESP_NN.limit(op)]


@pytest.mark.parametrize("options", [{"batch": 1}, {"target": "micro"}])
def test_a_pad_does_not_become_uneven_same_padding(options):
    net = Net("int8", (1, 16, 16, 8))
    y = net.conv(net.pad(net.x, [[0, 0], [1, 2], [1, 2], [0, 0]]), kernel=5, stride=2)
    assert oracle.op_names(tflite_post.optimize(net.bytes(y), **options)) == ["PAD", "CONV_2D"]


def test_uneven_same_padding_becomes_a_pad_for_micro():
    net = Net("int8", (1, 16, 16, 8))
    original = net.bytes(net.conv(net.x, kernel=5, stride=2, padding="same"))
    result = tflite_post.optimize(original, target="micro")
    assert uneven_convolutions(original)
    assert not uneven_convolutions(result)
    assert result.report.check.verdict == "identical"


@pytest.mark.parametrize("kernel", [3, 5])
def test_strips_bring_in_no_uneven_same_padding(kernel):
    net = Net("int8", (1, 33, 33, 3))
    y = net.conv(net.conv(net.x, 32, 1), 8, kernel, "same", stride=2)
    result = tflite_post.optimize(net.bytes(y), min_arena=True, max_extra_macs=60)
    assert "SLICE" in oracle.op_names(result)
    assert not uneven_convolutions(result)


def decoded_conv(net, x, channels):
    weights, bias = net.parameters(x, (channels, 3, 3, x.shape[-1]), 0)
    packed = [Tensor.constant(net.random.integers(0, 255, 16, np.uint8)) for _ in range(2)]
    decoded = Tensor(DType.INT8, weights.shape, weights.quant, name=f"decoded{len(net.graph.ops)}")
    net.graph.add(Op(f"{CUSTOM}TFLM_DECODE", packed, [decoded]))
    return net.op("CONV_2D", x, decoded, bias, padding=0, stride_h=1, stride_w=1)


@pytest.mark.parametrize("min_arena", [False, True])
def test_decode_stays_next_to_its_reader(min_arena, tmp_path):
    net = Net("int8", (1, 32, 32, 4))
    first, second = decoded_conv(net, net.x, 16), decoded_conv(net, net.x, 16)
    original = net.bytes(net.conv(net.add(net.relu(first), second), 2, stride=2))
    result = tflite_post.optimize(original, target="micro", min_arena=min_arena, validate=False)

    ops = list(read(bytes(result)).ops())
    readers = [[*op.out.readers] == [ops[at + 1]] for at, op in enumerate(ops) if op.is_custom]
    assert readers == [True, True]
    tflite_post.export(result, tmp_path / "model.cc")
    assert "AddDecode()" in (tmp_path / "model.h").read_text()
