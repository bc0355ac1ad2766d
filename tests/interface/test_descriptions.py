"""TFLITE_METADATA after each edit. A table is a dict by slot."""

import numpy as np
import pytest

from tests.format import objects
from tests.format.test_metadata import TASK, assert_holds, packed
from tests.interface.interfaces import edited
from tests.nets import Net
from tflite_post.format import write

LABELS = [{0: "labels.txt", 2: 2}]
SCORES, BOXES = {0: "scores", 6: LABELS}, {0: "boxes"}


def image(mean=2.0, std=4.0, axes="nchw"):
    normalization = {0: tuple(np.ravel(mean)), 1: tuple(np.ravel(std))}
    return {0: "image", 2: list(axes), 4: [{0: 1, 1: normalization}]}


def described(inputs, outputs, files=None):
    graph = {2: inputs, 3: outputs} | ({4: files} if files else {})
    return {0: "model", 3: [graph]}


def detector(offsets=1.0):
    net = Net(shape=(1, 2, 5, 6))
    x = net.transpose(net.mul(net.sub(net.x, offsets), 0.5), [0, 2, 3, 1])
    features = net.conv(x)
    features.name = "features"
    model = net.model(net.logistic(features), net.abs(features), signature=True)
    model.set_metadata(TASK, packed(described([image()], [SCORES, BOXES])))
    return objects.zipped({"labels.txt": b"cat"}, bytes(write(model)))


@pytest.mark.parametrize(
    ("options", "inputs", "outputs", "files"),
    [
        ({"batch": 2, "signature_names": True}, [image()], [SCORES, BOXES], None),
        ({"outputs": "out1,out0"}, [image()], [BOXES, SCORES], None),
        ({"outputs": "features,out1"}, [image()], [{0: "features"}, BOXES], LABELS),
        ({"inputs": "features"}, [{0: "features"}], [SCORES, BOXES], None),
        ({"drop_input_transpose": True}, [image(axes="nhwc")], [SCORES, BOXES], None),
        ({"drop_preprocessing": True}, [image(6.0, 8.0)], [SCORES, BOXES], None),
        ({"outputs": "features", "rename": "features=f"}, [image()], [{0: "f"}], LABELS),
    ],
)
def test_the_metadata_describes_the_new_ends(options, inputs, outputs, files):
    result = edited(detector(), **options)
    assert_holds(objects.metadata(result)[TASK], described(inputs, outputs, files))
    assert objects.unzipped(bytes(result)) == {"labels.txt": b"cat"}


@pytest.mark.parametrize(
    ("offsets", "options", "expected"),
    [
        ([[[1.0]], [[2.0]]], {"drop_input_transpose": True}, image([6, 10], [8, 8], "nhwc")),
        (np.arange(30.0).reshape(5, 6), {}, {0: "input0"}),
    ],
)
def test_only_a_normalization_by_channel_can_be_described(offsets, options, expected):
    result = edited(detector(offsets), drop_preprocessing=True, **options)
    assert_holds(objects.metadata(result)[TASK], described([expected], [SCORES, BOXES]))


def test_the_axes_follow_a_transpose_on_each_side_of_the_normalization():
    net = Net(shape=(1, 2, 5, 6))
    x = net.mul(net.transpose(net.x, [0, 1, 3, 2]), 0.5)
    model = net.model(net.conv(net.transpose(x, [0, 2, 3, 1])))
    model.set_metadata(TASK, packed(described([image()], [BOXES])))
    result = edited(bytes(write(model)), drop_preprocessing=True, drop_input_transpose=True)
    assert_holds(objects.metadata(result)[TASK], described([image(2.0, 8.0, "nwhc")], [BOXES]))
