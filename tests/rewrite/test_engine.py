"""What the driver promises for every rule, shown on small rules of a user's."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.nets import Net, encoding
from tflite_post.format import read, write
from tflite_post.ir import DType, Op, Options, Signature, Tensor
from tflite_post.rewrite import Fidelity, Proposal, View, emit, graph_pass, redo, rule


class Abs(View):
    kinds = ("ABS",)


@rule(Fidelity.EXACT)
def merge_abs(first: Abs, second: Abs):
    """abs -> abs  =>  abs"""
    return emit("ABS", first.x)


def rule_on(kind, replacement, fidelity=Fidelity.EXACT):
    """A rule named `mine` that puts `replacement(op)` in the place of each op of a kind."""

    class Site(View):
        kinds = (kind,)

    @rule(fidelity)
    def mine(site: Site):
        return replacement(site.op)

    return mine


def apply(model, *rules, **options):
    """Only these rules, unless `only` says otherwise."""
    options.setdefault("only", [rule.name for rule in rules])
    inputs = oracle.interpreter(model).get_input_details()
    options.setdefault(
        "input_shape", {d["name"]: tuple(d["shape_signature"]) for d in inputs if len(d["shape"])}
    )
    return tflite_post.optimize(model, rules=rules, explain=True, **options)


def roomy(model):
    """Its bytes, with constants named at such length that a new one takes less room."""
    for tensor in (t for op in model.ops() for t in op.operands if t.is_constant):
        tensor.name += " with a long name"
    return bytes(write(model))


def outcome(model, rule, **options):
    """The fidelity at which a rule fired, or why it did not."""
    report = apply(model, rule, **options).report
    fired = [fidelity for name, fidelity, _ in report.fired if name == rule.name]
    return " ".join(fired or [why for name, _, why in report.declined if name == rule.name])


def names(model):
    return [port["name"] for port in oracle.interpreter(model).get_output_details()]


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, "ABS"),
        ({"only": "merge_abs"}, "ABS MUL"),
        ({"only": "arithmetic"}, "ABS ABS"),
        ({"skip": "merge-abs"}, "ABS ABS"),
        ({"skip": "test_engine"}, "ABS ABS"),
        ({"skip": "merge_abs,arithmetic"}, "ABS ABS MUL"),
        ({"only": "test_engine,arithmetic", "skip": "remove_identity_arithmetic"}, "ABS MUL"),
    ],
)
def test_only_and_skip_take_rules_and_families(options, left, explain):
    net = Net()
    model = net.bytes(net.mul(net.abs(net.abs(net.x)), 1))
    result = tflite_post.optimize(model, rules=[merge_abs], explain=explain, **options)
    assert oracle.op_names(result) == left.split()


def test_explain_names_the_skipped_rule_and_its_site():
    net = Net()
    result = apply(net.bytes(net.abs(net.abs(net.x))), merge_abs, skip="merge_abs")
    assert result.report.declined == [
        ("merge_abs", "ABS 'abs1'", "--only or --skip leaves this rule out")
    ]


def test_explain_does_not_change_the_order_of_rules():
    net = Net()
    twins = [net.abs(net.abs(net.x)) for _ in range(2)]
    model, options = net.bytes(net.sub(*twins)), {"rules": [merge_abs], "skip": "remove_dead_ops"}
    quiet, explained = (tflite_post.optimize(model, explain=on, **options) for on in (False, True))
    assert quiet.report.fired == explained.report.fired


_TARGET_CASES = {
    "TFLite Micro": (lambda x: emit("POW", x, np.float32(1)), ["litert"]),
    "newer than the rest": (lambda x: emit("HARD_SWISH", x), ["litert", "micro"]),
}


@pytest.mark.parametrize("target", ["portable", "litert", "micro"])
@pytest.mark.parametrize("objection", _TARGET_CASES)
def test_a_new_op_must_run_on_the_target(objection, target):
    copy, allowing = _TARGET_CASES[objection]
    net = Net()
    model = net.bytes(net.neg(net.neg(net.neg(net.neg(net.abs(net.x))))))
    mine = rule_on("NEG", lambda op: _after_four(op, copy))
    assert ("exact" if target in allowing else objection) in outcome(
        model, mine, target=target, validate=False
    )


def _after_four(op, build):
    """`build` on what four ops of this kind in a row read."""
    x = op.out
    for _ in range(4):
        if not x.producer or x.producer.kind != op.kind:
            return None
        x = x.producer.input(0)
    return build(x)


@pytest.mark.parametrize(
    ("target", "expected"),
    [("portable", "would raise ADD from version 1 to 2"), ("litert", "exact")],
)
def test_no_version_rises_by_default(target, expected):
    net = Net("int8")
    other = net.input()
    model = net.bytes(net.add(other, other), net.mul(net.x, 2, like=net.x))
    mine = rule_on("MUL", lambda op: emit("ADD", op.input(0), op.input(0)))
    assert expected in outcome(model, mine, target=target, validate=False)


def test_no_rule_adds_ops():
    net = Net()
    mine = rule_on("ABS", lambda op: emit("MAXIMUM", op.input(0), emit("NEG", op.input(0))))
    assert "more ops" in outcome(net.bytes(net.abs(net.x)), mine)


@pytest.mark.parametrize(
    ("sharing", "expected"), [("nothing", "exact"), ("tensor", "grow"), ("buffer", "grow")]
)
def test_weights_are_freed_only_by_their_last_user(sharing, expected):
    net = Net(shape=(1, 500))
    value = net.normal(500)
    shift = net.constant(value)
    other = {"nothing": net.normal(500), "tensor": shift, "buffer": value}[sharing]
    model = roomy(net.model(net.sub(net.x, shift), net.mul(net.x, other)))
    mine = rule_on("SUB", lambda op: emit("ADD", op.input(0), -op.input(1).value))
    assert expected in outcome(model, mine)


def test_a_constant_that_the_file_has_costs_nothing():
    net = Net(shape=(1, 500))
    value = net.normal(500)
    model = net.bytes(net.sub(net.x, value), net.mul(net.x, value), net.div(net.x, -value))
    mine = rule_on("SUB", lambda op: emit("ADD", op.input(0), -op.input(1).value))
    assert outcome(model, mine) == "exact"


def _halved(net):
    return net.div(net.x, 2)


def _quantized(net, x):
    return net.dequantize(net.quantize(x))


def _loop(net, x, step):
    """`step` applied to `x` three times."""
    test, body = Net("int32", ()), Net("int32", ())
    test.input(shape=x.shape)
    test.model(test.less(test.x, np.int32(3), like=DType.BOOL))
    body.model(body.add(body.x, 1), step(body, body.input(shape=x.shape)))
    fields = {"cond_subgraph_index": test.graph, "body_subgraph_index": body.graph}
    start = Tensor.constant(np.asarray(0, np.int32))
    results = [start.like(()), x.like(x.shape)]
    options = Options("WhileOptions", fields, (*fields.values(),))
    net.graph.add(Op("WHILE", [start, x], results, options))
    return results[1]


def _stored(net, x):
    """`x`, by way of a variable."""
    handle, y = Tensor(DType.RESOURCE, ()), x.like(x.shape)
    options = Options("VarHandleOptions", {"container": "", "shared_name": "state"})
    net.graph.add(Op("VAR_HANDLE", [], [handle], options))
    net.graph.add(Op("ASSIGN_VARIABLE", [handle, x], []))
    net.graph.add(Op("READ_VARIABLE", [handle], [y]))
    return y


_PATHS = {
    "an output": (_halved, "rounding"),
    "float weights": (lambda n: n.fc(_halved(n)), "rounding"),
    "float16 weights": (lambda n: n.fc(_halved(n), weights="float16"), "rounding"),
    "after a quantize": (lambda n: n.div(_quantized(n, n.x), 2), "rounding"),
    "a float loop": (lambda n: _loop(n, _halved(n), lambda b, x: b.tanh(x)), "rounding"),
    "a float variable": (lambda n: _stored(n, _halved(n)), "rounding"),
    "a quantize": (lambda n: n.quantize(n.tanh(_halved(n))), "lossy"),
    "a dynamic-range kernel": (lambda n: n.fc(_halved(n), weights="int8"), "lossy"),
    "into a loop": (lambda n: _loop(n, _halved(n), _quantized), "lossy"),
    "out of a loop": (lambda n: n.quantize(_loop(n, n.x, lambda b, x: b.div(x, 2))), "lossy"),
    "the next turn": (lambda n: _loop(n, n.x, lambda b, x: b.div(_quantized(b, x), 2)), "lossy"),
    "a variable": (lambda n: n.quantize(_stored(n, _halved(n))), "lossy"),
}


@pytest.mark.parametrize("path", _PATHS)
@pytest.mark.usefixtures("no_devices")
def test_rounding_that_reaches_a_quantizer_is_lossy(path):
    build, fidelity = _PATHS[path]
    net = Net(shape=(2, 8))
    model = net.model(build(net))
    model.graphs += [callee for op in net.graph.ops for callee in op.options.graphs]
    model = roomy(model)
    mine = rule_on("DIV", lambda op: emit("MUL", op.input(0), np.float32(0.5)), Fidelity.ROUNDING)
    assert outcome(model, mine, lossy=True) == fidelity
    assert ("--lossy allows it" in outcome(model, mine)) == (fidelity == "lossy")


def test_an_output_that_takes_over_a_quantizers_input_is_sensitive_too():
    net = Net()
    early, y = net.div(net.x, 4), net.div(net.x, 2)
    output = net.reshape(y, y.shape)

    def multiply(op):
        return Proposal(op, {op.out: emit("MUL", op.input(0), 1 / op.input(1).value)})

    @graph_pass(Fidelity.ROUNDING)
    def mine(graph):
        if len(graph.ops) == 4:
            first, second, reshape, _ = graph.ops
            yield multiply(first)
            yield Proposal(reshape, {reshape.out: second.out}, is_exact=True)
            yield multiply(second)

    result = apply(net.bytes(early, output, net.quantize(y)), mine)
    assert oracle.op_names(result) == ["MUL", "DIV", "QUANTIZE"]


@pytest.mark.parametrize(
    "replacement", [lambda x: x, lambda x: emit("RELU", x)], ids=["old", "new"]
)
def test_output_names_and_signature_keys_survive(replacement):
    net = Net()
    y = net.abs(net.relu(net.x))
    model = net.bytes(y, net.tanh(y), y, signature=True)
    result = apply(model, rule_on("ABS", lambda op: replacement(op.input(0))))
    assert "ABS" not in oracle.op_names(result)
    assert names(result) == names(model)
    inputs = oracle.random_inputs(model)
    found = oracle.interpreter(result).get_signature_runner()(in0=inputs[0])
    np.testing.assert_array_equal(found["out2"], np.maximum(inputs[0], 0))


def test_a_tensor_that_only_a_signature_names_survives():
    net = Net()
    inner = net.abs(net.x)
    model = net.model(net.abs(inner))
    model.signatures.append(Signature("probe", net.graph, {"x": net.x}, {"inner": inner}))
    result = read(bytes(apply(bytes(write(model)), merge_abs, no_validate=True)))
    assert result.signatures[0].outputs["inner"].producer.kind == "ABS"


_MISTAKES = {
    "another shape": (lambda op: emit("RESHAPE", op.input(0), [-1]), "shape"),
    "a constant of another shape": (lambda op: Tensor.constant(np.float32([1, 2])), "shape"),
    "another type": (lambda op: Tensor.constant(np.zeros((2, 4), np.int32)), "type"),
    "itself": (lambda op: op.out, "depends on"),
    "a function of itself": (lambda op: emit("RELU", op.out), "depends on"),
    "its reader": (lambda op: next(iter(op.out.readers)).out, "depends on"),
    "a tensor from nowhere": (lambda op: encoding("float32").like((2, 4)), "nothing writes"),
}


@pytest.mark.parametrize("mistake", _MISTAKES)
def test_a_value_that_cannot_stand_in_is_declined(mistake):
    replacement, reason = _MISTAKES[mistake]
    net = Net(shape=(2, 4))
    model = net.bytes(net.tanh(net.tanh(net.abs(net.x))))
    assert reason in outcome(model, rule_on("ABS", replacement), no_validate=True)


@pytest.mark.parametrize("value", ["input", "output", "constant"])
def test_an_output_never_becomes_an_input_a_constant_or_another_output(value):
    net = Net(shape=(2, 4))
    x = {"input": net.x, "output": net.relu(net.x), "constant": net.constant(np.ones((2, 4)))}[
        value
    ]
    model = net.bytes(net.abs(x), *[x] * (value == "output"))
    assert "an op of its own" in outcome(model, rule_on("ABS", lambda op: op.input(0)))


def test_an_output_never_becomes_float16_weights():
    net = Net(shape=(2, 4))
    weights = net.dequantize(Tensor.constant(np.ones((2, 4), np.float16)))
    model = net.bytes(net.abs(weights), net.tanh(net.x))
    assert "XNNPACK" in outcome(model, rule_on("ABS", lambda op: op.input(0)))


def test_what_an_output_dequantizes_never_becomes_a_constant():
    net = Net("int8", (2, 4))
    folded = net.relu(net.constant(net.normal(2, 4), net.x))
    original = net.bytes(net.dequantize(folded), net.dequantize(net.x))
    result, inputs = tflite_post.optimize(original), oracle.random_inputs(original)
    np.testing.assert_equal(*(oracle.run(m, inputs, xnnpack=True) for m in (result, original)))


def test_a_value_that_stands_in_for_a_removed_op_ends_a_stretch():
    """Else the check takes a lossy fold together with the ops that magnify its rounding."""
    net = Net("int8", (1, 6, 6, 6))
    scaled = net.mul(net.transpose(net.conv(net.x, 8, 1), [0, 3, 1, 2]), 0.9)
    back = net.transpose(scaled, [0, 2, 3, 1])
    y = net.add(back, back, like=encoding("int8", back.quant.scale / 8))
    assert tflite_post.optimize(net.bytes(y), lossy=True).report.check.verdict == "within tolerance"


@pytest.mark.usefixtures("no_devices")
def test_one_output_of_an_op_is_replaced_and_the_other_stays():
    net = Net(shape=(1, 4))
    first, second = net.split(0, net.concatenation(net.x, net.neg(net.x)), outputs=2, num_splits=2)
    model = net.bytes(net.tanh(first), second)

    def first_half(op):
        return Proposal(op, {op.out: op.input(1).producer.input(0)}) if op.out.readers else None

    result = apply(model, rule_on("SPLIT", first_half))
    assert result.report.fired
    oracle.assert_same_outputs(model, result, "exact")


@pytest.mark.parametrize("is_output", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        lambda x, a, b: {a: x, b: x},
        lambda x, a, b: {a: x, b: a},
        lambda x, a, b: {b: a, a: x},
        lambda x, a, b: dict.fromkeys((a, b), redo(x.producer)),
        lambda x, a, b: {a: redo(x.producer), b: a},
    ],
    ids=["one old", "a chain", "a chain backward", "one new", "a chain to a new"],
)
def test_several_tensors_may_take_one_value(values, is_output):
    net = Net()
    a = net.abs(net.relu(net.x))
    b = net.abs(a)
    model = net.bytes(net.tanh(a), b if is_output else net.neg(b))

    def both(op):
        first = Abs.behind(op.input(0))
        return first and Proposal(op, values(first.x, first.out, op.out))

    result = apply(model, rule_on("ABS", both))
    assert "ABS" not in oracle.op_names(result)
    assert names(result) == names(model)
    oracle.assert_same_outputs(model, result, "exact")


def test_a_cycle_is_reported_with_a_rule_in_it():
    net = Net()
    with pytest.raises(RuntimeError, match="circle, mine among them"):
        apply(net.bytes(net.abs(net.x)), rule_on("ABS", redo))


def test_an_op_is_seen_again_when_a_tensor_far_before_it_loses_a_reader():
    def once_private(op):
        is_private = len(forked_input(op).readers) == 1
        return emit("SQUARE", op.input(0)) if is_private else None

    def forked_input(op):
        return op.input(0) if op.kind == "TANH" else forked_input(op.input(0).producer)

    net = Net()
    fork = net.sin(net.x)
    far = net.abs(net.cos(net.cos(net.tanh(fork))))
    model = net.bytes(far, net.neg(fork))
    leave_fork = rule_on("NEG", lambda op: emit("EXP", op.input(0).producer.input(0)))
    result = apply(model, rule_on("ABS", once_private), leave_fork, target="litert", validate=False)
    assert "SQUARE" in oracle.op_names(result)


def test_a_size_beyond_int32_is_declined():
    net = Net()
    mine = rule_on("ABS", lambda op: emit("RESHAPE", op.input(0), [2**31]))
    assert "does not fit in 32 bits" in outcome(net.bytes(net.abs(net.x)), mine, validate=False)
