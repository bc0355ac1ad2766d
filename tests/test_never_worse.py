"""A rewrite that harms the model as a whole is left out, alone."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.nets import Net
from tflite_post.format import read
from tflite_post.passes.simplify import arithmetic
from tflite_post.rewrite import emit


def arena(model):
    pytest.importorskip("tflite_micro")
    return tflite_post.optimize(model, min_arena=True, validate=False).report.arena.before


def residual_blocks(net):
    x = net.relu(net.conv(net.x, 24, 5, "same", stride=2))
    x = net.relu(net.add(x, net.conv(net.depthwise(x), 24, 1)))
    wide = net.conv(net.depthwise(x), 28, 1)
    x = net.relu(net.add(net.pad(x, [[0, 0]] * 3 + [[0, 4]]), wide))
    return net.conv(net.depthwise(x, stride=2), 32, 1), net.pool(x, stride=2)


def test_tensors_are_renumbered_where_fusing_would_scatter_them():
    net = Net(shape=(1, 64, 64, 3))
    original = net.bytes(*residual_blocks(net))
    result = tflite_post.optimize(original)
    assert "RELU" not in oracle.op_names(result)
    assert arena(result) <= arena(original)
    assert bytes(tflite_post.optimize(result)) == bytes(result)


def recomputed(net):
    """A large tensor is computed twice, so that it need not live in between."""
    first = net.mean(net.conv(net.tile(net.x, [1, 8, 8, 1]), 4, 1), [1, 2], keep_dims=True)
    middle = net.mean(net.tile(first, [1, 48, 48, 2]), [1, 2, 3], keep_dims=True)
    again = net.add(net.tile(net.x, [1, 8, 8, 1]), middle)
    return net.relu(net.conv(net.mean(again, [1, 2], keep_dims=True), 2, 1))


@pytest.mark.parametrize("options", [{}, {"rename": "input0=image"}, {"batch": 1}], ids=str)
def test_only_the_rewrite_that_needs_more_arena_is_left_out(options):
    net = Net()
    original = net.bytes(recomputed(net))
    result = tflite_post.optimize(original, explain=True, **options)
    assert result.report.fired == [("fuse_activation", "exact", 1)]
    assert ("merge_equal_ops", "it would need a larger arena") in [
        (rule, reason) for rule, _, reason in result.report.declined
    ]
    assert arena(result) <= arena(original)


def test_an_edit_does_not_excuse_the_rules_of_a_planned_model():
    net = Net()
    planned = tflite_post.optimize(
        net.bytes(recomputed(net)), target="micro", min_arena=True, max_extra_macs=0, only="clamps"
    )
    assert read(bytes(planned)).get_metadata("OfflineMemoryAllocation")
    assert arena(tflite_post.optimize(planned, rename="input0=image")) <= arena(planned)


def test_a_rule_of_ours_that_fails_the_check_is_left_out_alone(monkeypatch):
    def halved(affine):
        return emit("MUL", affine.x, np.float32(0.5)) if affine.op.kind == "ADD" else None

    monkeypatch.setattr(arithmetic.remove_identity_arithmetic, "function", halved)
    net = Net()
    original = net.bytes(net.relu(net.conv(net.x)), net.add(net.sin(net.x), 0))
    result = tflite_post.optimize(original)
    assert oracle.op_names(result) == ["CONV_2D", "SIN", "ADD"]
    assert result.report.check.verdict == "identical"
    (note,) = result.report.notes
    assert "remove_identity_arithmetic was left out: it failed the check" in note


def test_a_rewrite_that_could_not_be_run_in_time_is_not_written():
    net = Net(shape=(1, 256, 256, 64))
    original = net.bytes(net.relu(net.conv(net.x, 256, 7)))
    result = tflite_post.optimize(original, timeout=0.01)
    assert oracle.op_names(result) == ["CONV_2D", "RELU"]
    assert any("fuse_activation was left out" in note for note in result.report.notes)
