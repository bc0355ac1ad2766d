import pytest

from tests.memory.models import shrunk
from tests.nets import Net
from tflite_post.ir import Tensor
from tflite_post.passes.memory.order import leanest_order


def wide_branches():
    """All branches widen before any narrows."""
    net = Net("int8", (1, 8))
    wide = [net.fc(net.x, 4096) for _ in range(4)]
    return net, [net.fc(y, 2) for y in wide]


def test_each_branch_ends_before_the_next_begins():
    net, outputs = wide_branches()
    report = shrunk(net.bytes(*outputs), min_arena=True).report
    assert report.arena.before - report.arena.after > 2.9 * 4096
    assert "The ops now run in another order." in report.notes


@pytest.mark.parametrize("tie", ["nothing", "state", "control edges"])
def test_ops_that_are_tied_keep_their_order(tie):
    net, outputs = wide_branches()
    graph = net.model(*outputs).graphs[0]
    ops = list(graph.ops)
    if tie == "state":
        state = Tensor(net.x.dtype, (1,), net.x.quant)
        state.is_variable = True
        for op in ops:
            op.inputs.append(state)
    if tie == "control edges":
        graph.control_edges = [(ops[n], ops[n + 1]) for n in range(len(ops) - 1)]
    assert (leanest_order(graph) == ops) == (tie != "nothing")
