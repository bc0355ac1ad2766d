"""What `inspect` says that a target rejects, beyond the ops that it lacks."""

import pytest

import tflite_post
from tests.nets import Net
from tflite_post.format import write


@pytest.mark.parametrize(("runtime", "is_rejected"), [("2.13", True), ("2.14", False)])
def test_weights_outside_the_flatbuffer_need_a_newer_runtime(runtime, is_rejected):
    net = Net()
    model = net.model(net.conv(net.x))
    model.weights_outside = True
    content = bytes(write(model))

    inspection = tflite_post.inspect(content, runtime=runtime)
    assert inspection.oldest_runtime == "2.14.0"
    assert list(map(bool, inspection.rejected.values())) == [True, is_rejected]
    moved = tflite_post.optimize(content, target="micro", no_validate=True)
    assert not any(tflite_post.inspect(moved, runtime=runtime).rejected.values())


@pytest.mark.parametrize(("dtype", "is_curable"), [("float32", True), ("int8", False)])
def test_an_overstated_version_has_a_hint_where_correcting_it_is_enough(dtype, is_curable):
    net = Net(dtype)
    y = net.conv(net.x)
    y.producer.version = 5
    _, (reason,) = tflite_post.inspect(net.bytes(y), runtime="1.13").rejected.values()
    assert ("--runtime corrects" in reason) == is_curable
