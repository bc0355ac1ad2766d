"""Models around one piece of work, `body(net, x)`, in the places where a check could miss it."""

import numpy as np

from tests.nets import Net
from tflite_post.format import read, write
from tflite_post.ir import DType, Op, Signature, Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.rewrite.build import options_for
from tflite_post.validate import Job, Lineage, check

SHAPE = (1, 6, 6, 4)


def custom(net, x):
    """An op that no interpreter has."""
    y = x.like(x.shape)
    y.name = f"mystery{len(net.graph.ops)}"
    net.graph.add(Op("custom:Mystery", [x], [y]))
    return y


def call(net, kind, inputs, like, **graphs):
    outputs = [tensor.like(tensor.shape) for tensor in like]
    options = options_for(kind, **graphs)
    options.graphs = tuple(graphs.values())
    net.graph.add(Op(kind, inputs, outputs, options))
    return outputs


def with_graphs(model, *nets):
    model.graphs += [net.graph for net in nets]
    return bytes(write(model))


def as_rewrite(first, second, pinned=(), fidelity=Fidelity.EXACT):
    """The check of `optimize`, had a rule `blunder` made the second model. Tensors go by name."""
    lineages = []
    for number, (a, b) in enumerate(zip(read(first).graphs, read(second).graphs, strict=True)):
        named = {tensor.name: tensor.origin for tensor in a.tensors()}
        origins = [named.get(tensor.name) for tensor in b.tensors()]
        touched = {op.origin: {("blunder", fidelity)} for op in a.ops}
        shapes = {a.inputs[at].origin: a.inputs[at].shape for at in pinned}
        lineages.append(Lineage(number, origins, touched, {}, shapes))
    return check(Job(first, second, lineages))


def plain(body, dtype="float32", shape=SHAPE):
    net = Net(dtype, shape)
    return net.bytes(body(net, net.x), signature=True)


def saturated(body):
    net = Net()
    return net.bytes(net.tanh(net.add(net.tanh(body(net, net.x)), 50.0)))


def before_custom(body):
    net = Net()
    return net.bytes(net.tanh(custom(net, body(net, net.x))))


def after_custom(body):
    net = Net()
    return net.bytes(body(net, custom(net, net.tanh(net.x))))


def second_signature(body):
    first, second = Net(), Net()
    model = first.model(first.tanh(first.x), signature=True)
    second.model(y := body(second, second.x))
    model.signatures.append(Signature("second", second.graph, {"x": second.x}, {"y": y}))
    return with_graphs(model, second)


def in_loop(body):
    net, condition, turn = Net(), Net(), Net()
    count, next_count = (each.input("int32", ()) for each in (condition, turn))
    condition.model(condition.less(count, np.int32(2), like=DType.BOOL))
    turn.model(turn.tanh(body(turn, turn.x)), turn.add(next_count, 1))
    inputs = [net.x, Tensor.constant(np.zeros((), np.int32))]
    graphs = {"cond_subgraph_index": condition.graph, "body_subgraph_index": turn.graph}
    y, _ = call(net, "WHILE", inputs, inputs, **graphs)
    return with_graphs(net.model(y), condition, turn)


def in_idle_branch(body, spare_graphs=0):
    net, idle, taken = Net(), Net(), Net()
    idle.model(body(idle, idle.x))
    taken.model(taken.tanh(taken.x))
    never = net.greater(net.reduce_max(net.x, [0, 1, 2, 3]), np.float32(1e6), like=DType.BOOL)
    graphs = {"then_subgraph_index": idle.graph, "else_subgraph_index": taken.graph}
    (y,) = call(net, "IF", [never, net.x], [net.x], **graphs)
    return with_graphs(net.model(y), idle, taken, *(Net() for _ in range(spare_graphs)))


def on_state(body, writes_first=False):
    """`body` reads the input of the step before, and zeros at the first."""
    net, start = Net(), Net()
    start.graph.inputs.clear()

    def handle(owner):
        tensor = Tensor(DType.RESOURCE, (), name="state")
        options = options_for("VAR_HANDLE", container=b"", shared_name=b"state")
        owner.graph.add(Op("VAR_HANDLE", [], [tensor], options))
        return tensor

    zeros = Tensor.constant(np.zeros(SHAPE, np.float32))
    start.graph.add(Op("ASSIGN_VARIABLE", [handle(start), zeros], []))
    call(net, "CALL_ONCE", [], [], init_subgraph_index=start.graph)
    state, earlier = handle(net), Tensor(DType.FLOAT32, SHAPE, name="earlier")
    uses = [Op("READ_VARIABLE", [state], [earlier]), Op("ASSIGN_VARIABLE", [state, net.x], [])]
    for op in uses[::-1] if writes_first else uses:
        net.graph.add(op)
    return with_graphs(net.model(body(net, earlier)), start)


PLACES = [plain, saturated, before_custom, after_custom, second_signature, in_loop, in_idle_branch]
PLACES += [on_state]
