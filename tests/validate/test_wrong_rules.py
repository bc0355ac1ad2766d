"""`optimize` stops a wrong rule wherever it strikes, and lets a right one through."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflite_post
from tests.nets import Net, encoding, without_devices
from tests.validate import models
from tflite_post.ir import Declared, DType
from tflite_post.rewrite import Fidelity, Proposal, emit, graph_pass


def wrong(kind, replace, fidelity=Fidelity.EXACT):
    """A rule that puts `replace(op)` in place of each op of a kind, and gets past the guards."""

    @graph_pass(fidelity)
    def blunder(graph):
        for op in [op for op in graph.ops if op.kind == kind]:
            yield Proposal(op, {op.out: replace(op)}, keeps_arithmetic=True)

    return blunder


def with_ballast(content):
    """A rewrite that makes the file larger is given up, so give it bytes to save."""
    model, builder = schema.ModelT.InitFromPackedBuf(content), flatbuffers.Builder()
    model.buffers.append(schema.BufferT())
    model.buffers[-1].data = np.zeros(1000, np.uint8)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def applying(content, rule, **options):
    with without_devices():
        result = tflite_post.optimize(
            with_ballast(content), rules=[rule], target="litert", **options
        )
    assert result.report.fired, result.report
    return result


def fault(content, rule, **options):
    with pytest.raises(tflite_post.MismatchError) as caught:
        applying(content, rule, only="blunder", lossy=True, **options)
    assert "rewritten by blunder" in str(caught.value)
    return str(caught.value)


def named(tensor):
    tensor.name = "victim"
    return tensor


def two_ops_back(op):
    return op.input(0).producer.input(0)


def to_relu(op):
    return emit("RELU", op.input(0))


@pytest.mark.parametrize("fidelity", Fidelity, ids=lambda fidelity: fidelity.label)
@pytest.mark.parametrize("place", models.PLACES)
def test_the_failure_names_the_tensor_and_the_rule(place, fidelity):
    content = place(lambda net, x: net.neg(named(net.abs(x))))
    assert "in 'victim'" in fault(content, wrong("ABS", to_relu, fidelity))


def test_the_first_tensor_that_differs_is_named():
    content = models.plain(lambda net, x: net.abs(net.neg(named(net.abs(x)))))
    assert "in 'victim'" in fault(content, wrong("ABS", to_relu))


@pytest.mark.parametrize(
    ("shape", "stored", "as_if_static"),
    [
        ((-1, 4), (1, 4), lambda op: emit("REDUCE_MAX", *op.inputs, keep_dims=True)),
        ((1, -1), (1, 1), lambda op: emit("REDUCE_MAX", *op.inputs, keep_dims=True)),
        ((-1, 4), (1, 4), lambda op: emit("RESHAPE", op.input(0), [1, 4])),
        ((1, -1), (1, 8), lambda op: emit("BATCH_MATMUL", op.input(0), np.ones((8, 1), "f4"))),
    ],
)
def test_a_rule_that_holds_at_the_stored_size_only(shape, stored, as_if_static):
    net, axis = Net(shape=shape), shape.index(-1)
    net.x.declared = Declared.of(shape, stored)
    content = net.bytes(named(net.sum(net.x, [axis], keep_dims=True)))
    rule = wrong("SUM", as_if_static, Fidelity.ROUNDING)
    assert "'victim'" in fault(content, rule, input_shape=shape)


def shifted(by):
    return lambda op: emit("SUB", op.input(0), -op.input(1).value - np.float32(by))


def test_a_loud_trial_hides_no_fault_in_the_others():
    content = models.plain(lambda net, x: net.add(net.square(net.square(x)), 1.0))
    fault(content, wrong("ADD", shifted(0.5), Fidelity.ROUNDING))


def test_an_attention_mask_hides_no_fault():
    content = models.plain(lambda net, x: net.softmax(net.add(x, [0, 0, -1e9, -1e9]), beta=1.0))
    fault(content, wrong("ADD", shifted([1, 0, 0, 0]), Fidelity.ROUNDING))
    right = wrong("ADD", shifted([1e-6, 0, 64, 0]), Fidelity.ROUNDING)
    assert applying(content, right).report.check.verdict == "within tolerance"


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_lossy_rule_may_not_erase_a_quiet_tensor(dtype):
    net = Net(dtype)
    roomy = encoding(dtype, net.x.quant.scale * 50)
    content = net.bytes(net.add(net.x, net.x, like=roomy))
    fault(content, wrong("ADD", lambda op: emit("SUB", *op.inputs, like=op.out), Fidelity.LOSSY))


def test_a_lossy_region_that_always_saturates_is_not_written():
    net = Net("int8")
    full = net.add(net.x, 100.0, like=net.x)
    content = net.bytes(net.sub(full, 3.0, like=net.x))
    rule = wrong("SUB", lambda op: emit("RELU", two_ops_back(op)), Fidelity.LOSSY)
    assert "was not run: its result was always saturated" in fault(content, rule)


def tied(net, x):
    """The last bit decides which of two scores wins."""
    thirds = net.div(x, 3.0)
    scores = net.concatenation(thirds, net.mul(x, 1 / 3), axis=3)
    return net.cast(net.arg_max(scores, 3, like=DType.INT32, output_type=2), "float32")


@pytest.mark.parametrize("strip_names", [False, True])
def test_a_rounding_error_that_flips_an_argmax_is_no_fault(strip_names):
    content = models.plain(tied, shape=(1, 6, 6, 1))
    rule = wrong("DIV", lambda op: emit("MUL", op.input(0), np.float32(1 / 3)), Fidelity.ROUNDING)
    result = applying(content, rule, strip_names=strip_names)
    for check in (result.report.check, tflite_post.compare(content, bytes(result))):
        assert check.verdict == "within tolerance"
        assert [gap.error for gap in check.output_gaps] == [1]


def test_a_saturation_that_a_lossy_rule_removes_is_no_fault():
    net = Net("int8")
    content = net.bytes(net.sub(net.add(net.x, 3.0, like=net.x), 3.0, like=net.x))
    rule = wrong("SUB", lambda op: emit("RESHAPE", two_ops_back(op), models.SHAPE), Fidelity.LOSSY)
    check = applying(content, rule, only="blunder", lossy=True, batch=1).report.check
    assert (check.verdict, check.gaps) == ("within tolerance", [])


def test_an_exact_rule_may_not_move_the_last_bit():
    content = models.plain(lambda net, x: net.div(x, 3.0))
    fault(content, wrong("DIV", lambda op: emit("MUL", op.input(0), np.float32(1 / 3))))


def test_a_rule_that_changes_what_an_unknown_op_reads():
    content = models.before_custom(lambda net, x: named(net.add(x, 1.0)))
    rule = wrong("ADD", lambda op: emit("SUB", *op.inputs))
    assert "in 'victim'" in fault(content, rule)


@pytest.mark.parametrize("source", ["log", "sqrt"])
def test_a_nan_that_both_models_give_raises_no_alarm(source):
    content = models.plain(lambda net, x: net.sub(getattr(net, source)(x), 2.0))
    rule = wrong("SUB", lambda op: emit("ADD", op.input(0), np.float32(-2)))
    assert applying(content, rule, only="blunder").report.check.verdict == "identical"
