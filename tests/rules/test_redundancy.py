"""Work that nothing needs, or that is done twice."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.nets import Net
from tests.rules.examples import BOOL, Move, table
from tflite_post.format import read, write
from tflite_post.ir import DType, Op, Options, Tensor


@table(
    dead=Move(lambda n, x: (n.sin(n.abs(x)), n.cos(x))[1], "COS"),
    chains=Move(
        lambda n, x: n.maximum(n.sin(n.abs(x)), n.sin(n.abs(x))), "ABS SIN MAXIMUM", devices=False
    ),
    equal_constants=Move(
        lambda n, x: n.maximum(n.tile(x, [2]), n.tile(x, [2])), "TILE MAXIMUM", (3,), devices=False
    ),
    commuted=Move(
        lambda n, x: n.maximum(n.mul(x, y := n.sin(x)), n.mul(y, x)),
        "SIN MUL MAXIMUM",
        devices=False,
    ),
    not_commutative=Move(
        lambda n, x: n.maximum(n.sub(x, y := n.sin(x)), n.sub(y, x)), "SIN SUB SUB MAXIMUM"
    ),
    other_options=Move(
        lambda n, x: n.add(n.softmax(x, beta=1.0), n.softmax(x, beta=2.0)), "SOFTMAX SOFTMAX ADD"
    ),
    other_scales=Move(
        lambda n, x: n.add(n.quantize(x), n.quantize(x, scale=0.1)), "QUANTIZE QUANTIZE ADD"
    ),
    one_output=Move(lambda n, x: (n.abs(n.sin(x)), n.sin(x)), "SIN ABS"),
    two_outputs=Move(lambda n, x: (n.sin(x), n.sin(x)), "SIN SIN"),
)
def test_leaves(example):
    example.assert_leaves_its_ops()


def by_hand(net, kind, *inputs):
    op = Op(kind, inputs, [Tensor(DType.FLOAT32, (4,), name=f"made{len(net.graph.ops)}")])
    net.graph.add(op)
    return op.out


def stateful(net):
    state = Tensor(DType.FLOAT32, (4,), name="state")
    state.is_variable = True
    return [by_hand(net, "ABS", state) for _ in range(3)]


def thrice(kind):
    return lambda net: [by_hand(net, kind, Tensor.constant(np.int32([4]))) for _ in range(3)]


@pytest.mark.parametrize(
    "build",
    [
        thrice("RANDOM_UNIFORM"),
        thrice("RANDOM_STANDARD_NORMAL"),
        thrice("custom:Mystery"),
        stateful,
    ],
)
def test_impure_ops_are_never_folded_merged_dropped_or_reordered(build):
    net = Net(shape=(4,))
    first, _, last = build(net)
    net.cos(net.x)  # dead, so that the graph is edited and sorted
    original = net.bytes(net.sub(last, first))
    result = tflite_post.optimize(original, no_validate=True)
    assert oracle.op_names(result) == [*oracle.op_names(original)[:3], "SUB"]
    [graph] = read(memoryview(bytes(result))).graphs
    assert [op.out.name for op in graph.ops][:3] == ["made0", "made1", "made2"]


def test_rules_work_inside_a_loop():
    net, condition, body = (Net(shape=(2, 3)) for _ in range(3))
    largest = condition.reduce_max(condition.x, [0, 1])
    condition.model(condition.less(largest, np.float32(50), like=BOOL))
    turned = body.transpose(body.x, [1, 0])
    doubled = body.add(body.abs(turned), body.abs(turned))
    body.model(body.transpose(body.add(doubled, body.ceil(np.float32([0.5, 1.5]))), [1, 0]))
    fields = {"cond_subgraph_index": condition.graph, "body_subgraph_index": body.graph}
    y = net.x.like((2, 3))
    net.graph.add(Op("WHILE", [net.x], [y], Options("WhileOptions", fields, (*fields.values(),))))
    model = net.model(y)
    model.graphs += fields.values()
    original = bytes(write(model))
    result = tflite_post.optimize(original)
    assert oracle.op_names(result, graph=2) == ["ABS", "ADD", "ADD"]
    oracle.assert_same_outputs(original, result, "exact")
