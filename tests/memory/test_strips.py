from itertools import product

import pytest

from tests import oracle
from tests.memory.models import has_plan, micro_outputs, random_model, shrunk
from tests.nets import Net
from tflite_post.ir import Padding
from tflite_post.ops.versions import required_version
from tflite_post.passes.memory.layers import as_layer
from tflite_post.passes.memory.strips import in_strips
from tflite_post.passes.simplify import RULES

TARGETS = [{}, {"target": "micro"}]
NO_RULES = [rule.name for rule in RULES]  # some of them round


def is_split(result):
    return any(name == "strips" for name, _, _ in result.report.fired)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("first_seed", range(0, 60, 12))
def test_random_models_keep_every_bit(first_seed, target):
    options = {"min_arena": True, "no_validate": True, "skip": NO_RULES, **target}
    results = [shrunk(random_model(first_seed + n), **options) for n in range(12)]
    assert {result.report.fidelity for result in results} == {"exact"}
    assert sum(map(is_split, results)) >= 3
    assert any(map(has_plan, results)) == bool(target)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_a_float_convolution_stays_whole(dtype):
    net = Net(dtype, (1, 40, 21, 3))
    y = net.conv(net.conv(net.x, 32), 3, 1)
    result = shrunk(net.bytes(y), min_arena=True)
    assert (oracle.op_names(result).count("CONV_2D") == 2) == (dtype == "float32")


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_more_strips_than_one_concatenation_takes(target):
    net = Net("int8", (1, 224, 64, 1))
    result = shrunk(net.bytes(net.conv(net.conv(net.x, 64, 1), 1, 1)), min_arena=True, **target)
    assert oracle.op_names(result).count("CONV_2D") > 2 * 10


def assert_every_split_keeps_every_bit(net, y):
    original = net.bytes(y)
    layer = as_layer(y.producer)
    for count in (2, 3, 5):
        for op in list(net.graph.ops):
            net.graph.remove(op)
        for op in in_strips([layer], [y], count, slice_first=False):
            op.version = required_version(op)
            net.graph.add(op)
        split = net.bytes(y)
        assert micro_outputs(split) == micro_outputs(original)
        oracle.assert_same_outputs(original, split, "exact")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("stride", [1, 2, 3, 4])
def test_strips_of_a_transposed_convolution(dtype, stride):
    same = [(kernel, Padding.SAME) for kernel in range(1, 8)]
    valid = [(kernel, Padding.VALID) for kernel in range(1, stride + 1)]
    for (kernel, padding), height in product(same + valid, (7, 12)):
        net = Net(dtype, (1, height, 5, 3))
        weights, bias = net.parameters(net.x, (4, kernel, kernel, 3), 0)
        shape = [1, height * stride, 5 * stride, 4]
        options = {"padding": padding.value, "stride_h": stride, "stride_w": stride}
        y = net.transpose_conv(shape, weights, net.x, bias, **options)
        assert_every_split_keeps_every_bit(net, y)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_strips_of_a_resize(dtype, kind):
    for factor, is_centred, width in product((1, 2, 4, 8), (False, True), (7, 10, 40)):
        net = Net(dtype, (1, 7, 5, 11))
        y = net.op(kind, net.x, [7 * factor, width], half_pixel_centers=is_centred)
        assert_every_split_keeps_every_bit(net, y)


def test_a_decoder_needs_a_third_of_its_arena():
    net = Net("int8", (1, 16, 16, 8))
    y = net.depth_to_space(net.deconv(net.resize_bilinear(net.x, [32, 32]), 16), block_size=2)
    arena = shrunk(net.bytes(net.conv(y, 1, 1)), min_arena=True).report.arena
    assert arena.after < arena.before / 3


@pytest.mark.parametrize(("weights", "is_layer"), [(None, True), ("int8", False)])
def test_a_dynamic_range_convolution_stays_whole(weights, is_layer):
    """It would take its scale from each strip alone."""
    net = Net(shape=(1, 40, 16, 16))
    y = net.depthwise(net.x, weights=weights)
    assert (as_layer(y.producer) is not None) == is_layer
