"""LiteRT's planner can overwrite a tensor that is still needed. No result may run into that."""

from importlib.metadata import version

import numpy as np

from tests import oracle
from tests.nets import Net
from tflite_post import optimize
from tflite_post.analysis.in_place import overwrites
from tflite_post.analysis.inference import analyze
from tflite_post.format import read
from tflite_post.ops.versions import parse_runtime


def forked(is_guarded):
    """The PAD keeps the product from overwriting `shared`. It pads nothing, so a rule takes it."""
    net = Net(shape=(1, 6))
    shared = net.mul(net.exp(net.x), net.input(shape=(1, 6)), activation="relu")
    viewed = net.reshape(shared, np.int32([6, 1]))
    product = net.mul(
        net.pad(viewed, [[0, 0], [0, 0]]) if is_guarded else viewed, net.input(shape=(6, 1))
    )
    return net.bytes(net.sin(product), net.cos(shared))


def has_overwrite(content):
    analyze(model := read(content))
    return any(overwrites(model.graphs[0]))


def test_the_fault_is_found():
    assert has_overwrite(forked(False))
    assert not has_overwrite(forked(True))


def test_litert_has_the_fault_before_2_5():
    safe, spoiled = forked(True), forked(False)
    inputs = oracle.random_inputs(safe)
    agrees = np.array_equal(oracle.run(safe, inputs)[1], oracle.run(spoiled, inputs)[1])
    assert agrees == (parse_runtime(version("ai-edge-litert")) >= (2, 5, 0))


def test_a_rewrite_that_would_lead_to_it_is_declined():
    result = optimize(forked(True), explain=True, validate=False)
    oracle.assert_same_outputs(forked(True), result, "exact")
    assert "compute in place" in str(result.report)
