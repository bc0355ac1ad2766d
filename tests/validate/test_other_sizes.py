"""Apps resize inputs that a file declares as static, so the check does too."""

import pytest

from tests.nets import Net
from tests.validate import models
from tests.validate.test_compare import said
from tests.validate.test_wrong_rules import named
from tflite_post import compare


def padded(size, is_merged=False):
    """The two are the same at an even size. At an odd one, SAME pads the top too."""
    net = Net(shape=(1, size, size, 2))
    x = net.x if is_merged else net.pad(net.x, [[0, 0], [0, 1], [0, 1], [0, 0]])
    return net.bytes(named(net.conv(x, stride=2, padding="same" if is_merged else "valid")))


@pytest.mark.parametrize(("size", "tried"), [(8, "9, 11, 2]"), (200, "49, 51, 2]")])
def test_a_rewrite_that_holds_at_even_sizes_only_is_a_fault(size, tried):
    found = models.as_rewrite(padded(size), padded(size, is_merged=True))
    assert tried in found.faults[0]
    (suspect,) = found.suspects
    assert suspect[:3] == (0, {0, 1}, ("blunder",))
    assert tried in suspect.reason


def test_a_rewrite_that_holds_at_odd_lengths_only_is_a_fault():
    def model(is_merged):
        net = Net(shape=(1, 9, 1, 2))
        x = net.x if is_merged else net.pad(net.x, [[0, 0], [1, 1], [0, 0], [0, 0]])
        padding = "same" if is_merged else "valid"
        return net.bytes(named(net.conv(x, kernel=(3, 1), stride=2, padding=padding)))

    (fault,) = models.as_rewrite(model(False), model(True)).faults
    assert fault.startswith("At the input size [1, 10, 1, 2]")


def test_a_pinned_input_is_not_resized():
    found = models.as_rewrite(padded(8), padded(8, is_merged=True), pinned=[0])
    assert found.verdict == "identical"
    assert "also compared" not in said(found)


def test_compare_only_mentions_a_size_that_neither_file_declares():
    comparison = compare(padded(8), padded(8, is_merged=True))
    report = said(comparison)
    assert comparison.verdict == "identical"
    assert "differs at the input size [2, 9, 11, 2], which neither file declares" in report
    assert "also compared at the input size [1, 10, 12, 2]" in report


def free(net, x):
    return named(net.abs(x))


def frozen(net, x):
    y = net.abs(x)
    y.name = "inner"
    return named(net.reshape(y, list(x.shape)))


def respelled(net, x):
    return named(net.maximum(x, net.neg(x)))


@pytest.mark.parametrize("place", [models.plain, models.before_custom, models.second_signature])
def test_a_shape_that_a_rewrite_freezes_is_a_fault(place):
    found = models.as_rewrite(place(respelled), place(frozen))
    assert found.faults[0].startswith("At the input size ")
    assert found.suspects


@pytest.mark.parametrize("channels", [2, 512])
def test_another_batch_is_tried_where_the_image_is_fixed(channels):
    def model(last):
        net = Net(shape=(1, 16, 16, channels))
        y = net.add(net.conv(net.x, channels, padding="same"), net.normal(16, 16, 1))
        return net.bytes(last(net, y))

    size = f"the input size [2, 16, 16, {channels}]"
    assert size in models.as_rewrite(model(free), model(frozen)).faults[0]
    report = said(models.as_rewrite(model(free), model(respelled)))
    assert f"also compared at {size}" in report
    assert ("region by region" in report) == (channels == 512)


def test_a_size_that_the_original_refuses_is_not_tried():
    first, second = (
        models.plain(lambda net, x, body=body: net.reshape(body(net, x), [1, 144]))
        for body in (respelled, frozen)
    )
    found = models.as_rewrite(first, second)
    assert found.verdict == "identical"
    assert "also compared" not in said(found)


def test_no_other_size_is_tried_where_no_op_changed():
    assert "also compared" not in said(compare(padded(8), padded(8)))
