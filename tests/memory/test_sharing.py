"""Which tensors a memory plan lets share bytes."""

import pytest

from tests.nets import Net
from tflite_post.passes.memory.lifetimes import lifetimes
from tflite_post.passes.memory.sharing import blocks


def distance(net, outputs, a, b):
    """From `a` to `b` in the arena, if the plan ties them together."""
    graph = net.model(*outputs).graphs[0]
    ops = list(graph.ops)
    (block,) = (b for b in blocks(graph, ops, lifetimes(graph, ops), shares=True) if a in b)
    return block[b] - block[a] if b in block else None


@pytest.mark.parametrize(("is_output", "expected"), [(False, 0), (True, None)])
def test_the_last_op_does_not_overwrite_an_output(is_output, expected):
    net = Net("int8", (1, 8, 8, 4))
    y = net.depthwise(net.x)
    z = net.relu(y)
    assert distance(net, [z, *[y] * is_output], y, z) == expected


@pytest.mark.parametrize(
    ("start", "size", "expected"),
    [(16, 32, 16), (8, 32, None), (16, 24, None)],
    ids=["aligned", "unaligned start", "unaligned end"],
)
def test_a_slice_is_a_view_only_if_it_is_aligned(start, size, expected):
    net = Net("int8", (1, 64))
    y = net.slice(net.x, [0, start], [1, size])
    assert distance(net, [y], net.x, y) == expected
