"""What real old releases were seen to do. `scripts/measure old_releases` runs them again."""

import re

import numpy as np
import pytest
import tflite

import tflite_post
from tests import oracle
from tests.analysis.examples import on_litert, weights
from tests.nets import Net, encoding
from tflite_post.format import read
from tflite_post.format.leaves import default_options
from tflite_post.ir import DType
from tflite_post.ops import OPS, features
from tflite_post.ops.versions import broken_releases, needed_runtime

IMAGE, FIVE_AXES = (1, 6, 6, 4), (2, 2, 2, 3, 4)


def model(build, dtype="float32", shape=IMAGE):
    net = Net(dtype, shape)
    return net.bytes(build(net, net.x))


def fitted(original, release, **options):
    result = tflite_post.optimize(original, runtime=release, **options)
    oracle.assert_same_outputs(original, result, result.report.fidelity)
    return bytes(result)


def has_options(content):
    return tflite.Model.GetRootAs(content).Subgraphs(0).Operators(0).BuiltinOptions() is not None


def hybrid_fc(**options):
    return lambda n, x: n.fc(x, weights=weights(5, 4, dtype="int8")(n), **options)


def test_a_new_reshape_has_no_empty_table_of_options():
    original = model(lambda n, x: n.expand_dims(n.expand_dims(x, 0), 0))
    result = bytes(tflite_post.optimize(original, target="litert", input_shape={"input0": IMAGE}))
    assert oracle.op_names(result) == ["RESHAPE"]
    assert not has_options(result)


@pytest.mark.parametrize(("release", "keeps_table"), [("2.1", False), ("2.2", True)])
def test_a_reshape_loses_its_empty_table_where_that_is_refused(release, keeps_table):
    net = Net()
    y = net.reshape(net.x, [-1, 4])
    y.producer.options = default_options("ReshapeOptions")
    assert has_options(fitted(net.bytes(y), release)) == keeps_table


def test_a_squeeze_without_axes_becomes_a_reshape():
    original = model(lambda n, x: n.squeeze(x))
    assert oracle.op_names(fitted(original, "2.3")) == ["RESHAPE"]
    assert oracle.op_names(fitted(original, "2.4")) == ["SQUEEZE"]


def test_asymmetric_inputs_came_after_2_3():
    original = model(hybrid_fc(asymmetric_quantize_inputs=True))
    with pytest.raises(tflite_post.RequestError, match=r"needs runtime 2\.4\.0"):
        tflite_post.optimize(original, runtime="2.3")
    assert next(read(fitted(original, "2.3", lossy=True)).ops()).version == 3


@pytest.mark.parametrize(("layer", "stated", "needed"), [("conv", 8, 1), ("fc", 11, 7)])
def test_an_int16_layer_needs_its_newest_version_only_for_a_bias_type(layer, stated, needed):
    def original(**options):
        net = Net("int16")
        y = getattr(net, layer)(net.x, **options)
        y.producer.version = stated
        return net.bytes(y)

    assert next(read(fitted(original(), "2.12")).ops()).version == needed
    with pytest.raises(tflite_post.RequestError, match=r"needs runtime 2\.15\.0"):
        tflite_post.optimize(original(quantized_bias_type=DType.INT64.value), runtime="2.12")


def test_an_activation_that_the_kernel_ignored_stays_an_op_of_its_own():
    fused = model(lambda n, x: n.conv(x, activation="relu"), "int8")
    assert len(oracle.op_names(fitted(fused, "2.1"))) == 2
    assert oracle.op_names(fitted(fused, "2.2")) == ["CONV_2D"]
    apart = model(lambda n, x: n.relu(n.conv(x)), "int8")
    assert oracle.op_names(tflite_post.optimize(apart)) == ["CONV_2D", "RELU"]
    assert oracle.op_names(tflite_post.optimize(apart, target="litert")) == ["CONV_2D"]


def test_an_activation_that_cuts_nothing_off_is_no_obstacle():
    like = encoding("int8", 6 / 255, -128)
    original = model(lambda n, x: n.conv(x, activation="relu6", like=like), "int8")
    assert oracle.op_names(fitted(original, "2.1")) == ["CONV_2D"]


@pytest.mark.parametrize(
    ("build", "dtype", "release"),
    [
        (lambda n, x: n.greater(x, n.constant(1), like=DType.BOOL), "float32", "2.12"),
        (lambda n, x: n.squared_difference(x, n.normal(4)), "float32", "2.12"),
        (lambda n, x: n.pow(n.abs(x), 0.5), "float32", "2.12"),
        (lambda n, x: n.select_v2(n.normal(4) > 0, x, n.neg(x), like=x), "float32", "2.8"),
        (lambda n, x: n.sub(x, n.normal(4)), "int8", "2.7"),
    ],
)
def test_a_broadcast_over_five_axes_that_would_abort_is_made_explicit(build, dtype, release):
    result = read(fitted(model(build, dtype, FIVE_AXES), release))
    assert {tensor.shape for op in result.ops() for tensor in op.operands} == {FIVE_AXES}


@pytest.mark.parametrize(
    ("build", "dtype", "shape", "release"),
    [
        (lambda n, x: n.add(x, x), "int16", IMAGE, (2, 4)),
        (lambda n, x: n.leaky_relu(x, alpha=0.2), "int8", IMAGE, (2, 3)),
        (lambda n, x: n.depthwise(x), "int16", IMAGE, (2, 3)),
        (lambda n, x: n.depthwise(x, weights="int8"), "float32", IMAGE, (2, 4)),
        (lambda n, x: n.fc(x, keep_num_dims=True), "int16", IMAGE, (2, 15)),
        (hybrid_fc(activation="relu_n1_to_1"), "float32", IMAGE, (2, 2)),
        (lambda n, x: n.pad(x, np.int64([[0, 1]] * 4)), "float32", IMAGE, (2, 14)),
        (lambda n, x: n.reverse_v2(x, [1, 2]), "float32", IMAGE, (2, 15)),
        (lambda n, x: n.reverse_v2(x, [1]), "float32", IMAGE, (1, 14)),
        (lambda n, x: n.softmax(x, beta=1.0), "float32", FIVE_AXES, (2, 3)),
        (lambda n, x: n.pow(x, 2), "float32", FIVE_AXES, (1, 10)),
    ],
)
def test_the_first_release_that_is_right(build, dtype, shape, release):
    (op,) = read(model(build, dtype, shape)).ops()
    assert needed_runtime(op) == (*release, 0)


def halves(position):
    return lambda n, x: n.split(3, x, outputs=2, num_splits=2)[position]


def strided(kernel):
    return lambda n, x: n.conv(x, kernel=kernel, stride=2, padding="same")


@pytest.mark.parametrize(
    ("build", "shape", "span"),
    [
        (halves(1), IMAGE, ((2, 9, 0), (2, 13, 0))),
        (halves(0), IMAGE, None),
        (strided((1, 3)), IMAGE, ((2, 8, 0), (2, 15, 0))),
        (strided((1, 3)), (1, 5, 6, 4), None),
        (strided(1), IMAGE, None),
    ],
)
def test_the_releases_that_broke_a_form(build, shape, span):
    (op,) = read(model(build, shape=shape)).ops()
    assert broken_releases(op) == span


def test_each_limit_names_words_that_exist():
    """An unknown word would be taken for an option that is never set."""
    limits = {f"{op.late} {op.broken}" for op in OPS.values()}
    ops = [built.op for _, built, _ in on_litert()]
    for forms in limits:
        words = set(re.split(r"[ +/!]+", re.sub(r"@\S+", "", forms))) - {"", *features._FACTS}
        for word in words:
            assert any(features.holds(word, op) for op in ops), word
