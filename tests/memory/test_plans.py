"""The checker of plans, with TFLite Micro as the judge."""

from random import Random

import pytest

from tests.memory.models import bottlenecks, micro_outputs, shrunk
from tests.nets import Net
from tflite_post.format import read, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN, empty_plan
from tflite_post.validate.judging.memory_plan import plan_faults

SIZE, FAR = 256, 4096  # the bytes of the input, and an offset clear of all else


def top(net, x, start=0):
    return net.slice(x, [0, start, 0, 0], [1, 4, 8, 4])


# What is made of x, which lies at 0; where each op's result lies; whether that is safe.
PLANS = {
    "side by side": (lambda n, x: n.depthwise(x), [SIZE], True),
    "convolution in place": (lambda n, x: n.depthwise(x), [0], False),
    "convolution over the end": (lambda n, x: n.depthwise(x), [SIZE - 16], False),
    "sum in place": (lambda n, x: n.add(x, n.depthwise(x), like=x), [FAR, 0], True),
    "sum shifted": (lambda n, x: n.add(x, n.depthwise(x), like=x), [FAR, 16], False),
    "over a later input": (lambda n, x: n.sub(x, n.relu(x)), [0, FAR], False),
    "slice as a view": (lambda n, x: n.concatenation(top(n, x, 4), x, axis=1), [128, FAR], True),
    "misplaced view": (lambda n, x: n.concatenation(top(n, x, 4), x, axis=1), [0, FAR], False),
    "in place in a view": (
        lambda n, x: n.concatenation(n.relu(top(n, x)), x, axis=1),
        [0, 0, FAR],
        False,
    ),
    "parts in place": (lambda n, x: n.concatenation(x, n.relu(x), axis=1), [SIZE, 0], True),
    "parts swapped": (lambda n, x: n.concatenation(n.relu(x), x, axis=1), [SIZE, 0], False),
    "parts interleaved": (lambda n, x: n.concatenation(x, n.relu(x), axis=3), [SIZE, 0], False),
}


@pytest.mark.parametrize(("build", "offsets", "is_safe"), PLANS.values(), ids=PLANS)
def test_a_plan_is_faulted_just_when_it_corrupts(build, offsets, is_safe):
    net = Net("int8", (1, 8, 8, 4))
    model = net.model(build(net, net.x))
    expected = micro_outputs(write(model))
    net.x.arena_offset = 0
    for op, offset in zip(net.graph.ops, offsets, strict=True):
        op.out.arena_offset = offset
    model.set_metadata(MEMORY_PLAN, empty_plan())
    assert (micro_outputs(write(model)) == expected) == is_safe
    assert any(plan_faults(net.graph)) != is_safe


def test_every_shift_that_corrupts_a_real_plan_is_caught():
    planned = bytes(shrunk(bottlenecks(), min_arena=True, target="micro"))
    expected, random, corrupted = micro_outputs(planned), Random(0), 0
    for _ in range(40):
        model = read(planned)
        moved, other = random.sample([op.out for op in model.ops()], 2)
        moved.arena_offset = other.arena_offset + random.choice([0, 16])
        if micro_outputs(write(model)) != expected:
            corrupted += 1
            assert any(plan_faults(model.graphs[0]))
    assert corrupted >= 10
