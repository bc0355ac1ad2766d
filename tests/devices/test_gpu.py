"""Forms that a GPU mishandles are not brought in. Each is shown to be one on the GPU itself."""

import numpy as np
import pytest

import tflite_post
from tests.devices import stored_inputs, trial
from tests.devices.promises import assert_no_worse
from tests.nets import Net

SLOPES = np.float32([0.1, 0.2, 0.3, 0.4]).reshape(4, 1, 1)


def halves(n, x):
    return (n.slice(x, [0, 0, 0, at], [1, 6, 6, 2]) for at in (0, 2))


def l2_normalization(n, x):
    return n.mul(x, n.rsqrt(n.maximum(n.sum(n.square(x), [3], keep_dims=True), 1e-12)))


def split_behind_negations(n, x):
    a, b = n.split(3, x, outputs=2, num_splits=2)
    return n.sub(a, n.neg(n.neg(b)))


ON_ACCELERATOR = {
    "flatten": lambda n, x: n.fc(n.reshape(n.conv(x), [1, 64])),
    "slices": lambda n, x: n.sub(*halves(n, x)),
    "split": split_behind_negations,
    "l2_normalization": l2_normalization,
    "prelu_across_rows": lambda n, x: n.sub(
        n.relu(y := n.conv(x)), n.mul(n.relu(n.neg(y)), SLOPES)
    ),
    "steep_leaky_relu": lambda n, x: n.minimum(x, n.mul(x, 3)),
    "transposed_convolution": lambda n, x: n.relu(n.deconv(x)),
}
ON_CLASSIC = {
    "flatten": ON_ACCELERATOR["flatten"],
    "slices": ON_ACCELERATOR["slices"],
    "steep_leaky_relu": ON_ACCELERATOR["steep_leaky_relu"],
    "rows": lambda n, x: n.reshape(n.fc(x, keep_num_dims=True), [1, 180]),
    "broadcast": lambda n, x: n.mul(
        n.reshape(x, [1, 36, 4]), n.reshape(n.fc(n.mean(x, [1, 2]), 4), [1, 1, 4])
    ),
    "negated_channels": lambda n, x: n.add(x, n.neg(n.mean(x, [1, 2], keep_dims=True))),
}


def optimized(build, target):
    net = Net()
    original = net.bytes(net.sin(build(net, net.tanh(net.x))))
    return original, tflite_post.optimize(original, batch=1, target=target)


@pytest.mark.parametrize("target", ["portable", "litert"])
@pytest.mark.parametrize("name", ON_ACCELERATOR)
def test_a_result_is_as_good_on_the_accelerator(gpu, name, target):
    assert assert_no_worse(gpu, *optimized(ON_ACCELERATOR[name], target))


@pytest.mark.parametrize("name", sorted(ON_ACCELERATOR.keys() - {"split"}))
def test_what_only_micro_takes_is_worse_on_the_accelerator(gpu, name):
    with pytest.raises(AssertionError, match=r"is off by|left on the CPU"):
        assert_no_worse(gpu, *optimized(ON_ACCELERATOR[name], "micro"))


@pytest.mark.parametrize("name", ON_CLASSIC)
def test_a_result_is_as_good_on_the_classic_delegate(classic_gpu, name):
    assert assert_no_worse(classic_gpu, *optimized(ON_CLASSIC[name], "portable"))


def equal_factors(n, x):
    return [n.batch_matmul(n.sin(x), n.sin(x))]


def equal_branches(n, x):
    return [n.select_v2(n.greater(x, n.cos(x)), n.sin(x), n.sin(x))]


def rejoined_split(n, x):
    first, second = n.split(3, x, outputs=2, num_splits=2)
    return [n.abs(n.concatenation(first, second, axis=3)), second]


def output_before_split(n, x):
    y = n.relu6(n.sin(x))
    parts = n.split(3, n.relu6(y), outputs=2, num_splits=2)
    return [y, n.concatenation(*parts, axis=3)]


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (equal_factors, "float32"),
        (equal_branches, "float32"),
        (rejoined_split, "int8"),
        (output_before_split, "float32"),
    ],
)
def test_no_form_that_breaks_the_accelerator_is_left_behind(gpu, build, dtype):
    net = Net(dtype, (1, 2, 4, 4))
    original = net.bytes(*build(net, net.x))
    assert assert_no_worse(gpu, original, tflite_post.optimize(original, batch=1, target="litert"))


def test_parts_of_a_split_do_not_meet(gpu):
    net = Net()
    direct = net.bytes(net.sub(*net.split(3, net.x, outputs=2, num_splits=2)))
    assert trial(gpu, direct, stored_inputs(direct)).error > 0.1
    _, result = optimized(split_behind_negations, "litert")
    assert any("parts of a split" in reason for _, _, reason in result.report.declined)


@pytest.mark.parametrize("target", ["portable", "litert"])
def test_a_matrix_product_gets_no_flags(target):
    net = Net(shape=(1, 2, 8, 8))
    original = net.bytes(net.batch_matmul(net.x, net.transpose(net.sin(net.x), [0, 1, 3, 2])))
    assert bytes(tflite_post.optimize(original, target=target)) == original


def test_a_constant_is_not_folded_into_a_form_that_a_gpu_refuses():
    net = Net()
    original = net.bytes(net.sub(net.x, net.neg(net.abs(net.constant(net.normal(1, 6, 6, 4))))))
    declined = tflite_post.optimize(original, explain=True, only="fold_constants").report.declined
    assert any("OpenGL" in reason for _, _, reason in declined)


def test_inspect_gives_no_advice_that_leaves_the_gpu():
    net = Net()
    advice = tflite_post.inspect(net.bytes(net.relu(net.deconv(net.x)))).advice
    assert not any("--target" in line for line in advice)
