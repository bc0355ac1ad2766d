"""Each way in which a check could pass two models that differ."""

import numpy as np
import pytest

from tests.nets import Net
from tests.validate import models
from tests.validate.test_compare import said
from tests.validate.test_wrong_rules import applying, named, to_relu, wrong
from tflite_post import MismatchError, compare
from tflite_post.format import read, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import DType, Quant, Tensor
from tflite_post.rewrite import Fidelity, emit
from tflite_post.validate import Suspect


def failure(content, rule, **options):
    with pytest.raises(MismatchError) as caught:
        applying(content, rule, only="blunder", **options)
    return caught.value.report.check


def test_unrelated_models_that_take_no_common_input_differ():
    first, second = (
        models.plain(lambda net, x: net.softmax(net.conv(x), beta=1.0), shape=shape)
        for shape in ((-1, 8, 8, 3), (-1, 9, 5, 1))
    )
    comparison = compare(first, second)
    assert comparison.verdict == "different"
    assert "was not run" in comparison.faults[0]


def test_other_weights_that_cannot_run_differ_beside_a_region_that_can():
    def model(seed):
        net = Net(seed=seed)
        blind = models.custom(net, net.x)
        y = net.conv(blind)
        blind.shape = (1, 6, 6, 3)  # which the convolution cannot take
        return net.bytes(y, net.mul(net.x, 1 + seed * 1e-6))

    comparison = compare(model(0), model(1))
    assert "1 of 2 changed regions were run" in said(comparison)
    assert comparison.verdict == "different"


def table(row=None):
    values = np.random.default_rng(0).standard_normal((3000, 4)).astype(np.float32)
    if row is not None:
        values[row, 2] += 0.5
    return values


def gather(net, values):
    return net.gather(values, net.x)


def gather_nd(net, values):
    return net.gather_nd(values.reshape(60, 50, 4), net.x)


def embedding_lookup(net, values):
    return net.embedding_lookup(net.x, values)


def gather_columns(net, values):
    return net.gather(values.T.copy(), net.x, axis=1)


def gather_packed(net, values):
    return net.gather(net.dequantize(Tensor.constant(values.astype(np.float16))), net.x)


def gather_quantized(net, values):
    stored = Tensor.constant(np.round(values * 20).astype(np.int8), Quant.of(0.05))
    return net.dequantize(net.gather(stored, net.x, like=stored))


LOOKUPS = [
    (gather, (1, 4)),
    (gather, (1, 1)),
    (gather_nd, (5, 2)),
    (embedding_lookup, (4,)),
    (gather_columns, (1, 4)),
    (gather_packed, (1, 4)),
    (gather_quantized, (1, 4)),
]


@pytest.mark.parametrize("row", [1234, 2999])
@pytest.mark.parametrize(("lookup", "shape"), LOOKUPS)
def test_one_changed_row_of_a_table_shows(lookup, shape, row):
    def model(values):
        net = Net("int32", shape)
        return net.bytes(lookup(net, values))

    assert compare(model(table()), model(table())).verdict == "identical"
    assert compare(model(table()), model(table(row))).verdict == "different"


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(("row", "verdict"), [(None, "within tolerance"), (2345, "different")])
def test_every_row_is_looked_up_where_a_factor_went_into_the_table(dtype, row, verdict):
    def model(values, factor):
        net = Net(dtype, (1, 16))
        indexes = net.x if dtype == "int32" else net.cast(net.abs(net.x), "int32")
        y = net.gather(values, indexes)
        y.name = ""
        y = net.div(y, factor) if factor else y
        y.name = "y"
        return net.bytes(y)

    folded = table(row) * np.float32(1 / 3)
    assert compare(model(table(), 3.0), model(folded, None)).verdict == verdict


def token(net, number):
    return net.equal(net.x, np.int32(number), like=DType.BOOL)


def one_hot(net, number):
    hot = net.one_hot(
        net.x, np.int32(3000), np.float32(1), np.float32(0), axis=-1, like=DType.FLOAT32
    )
    hot.shape = (4, 3000)
    return net.fc(hot, 4, weights=Tensor.constant(table(number).T.copy()))


def far_clamp(net, number):
    return net.minimum(net.cast(net.x, "float32"), number)


def idle_choice(net, number):
    x = net.cast(net.x, "float32")
    return net.select_v2(token(net, 777), np.float32(number), x, like=x)


@pytest.mark.parametrize("body", [token, one_hot, far_clamp, idle_choice])
def test_a_constant_that_no_noise_reaches_is_compared(body):
    def model(number):
        net = Net("int32", (4,))
        return net.bytes(body(net, number))

    assert compare(model(1000), model(1000)).verdict == "identical"
    assert compare(model(1000), model(2000)).verdict == "different"


def test_a_rewrite_may_not_change_a_row():
    def model(values):
        net = Net("int32", (1, 4))
        return net.bytes(gather(net, values))

    (suspect,) = models.as_rewrite(model(table()), model(table(1234)[:2999])).suspects
    assert suspect[:3] == (0, {0}, ("blunder",))


def looping(last, rounds_elsewhere):
    """Only the second turn meets values at which `last` matters."""

    def body(net, x):
        return net.mul(last(net, x), 1e4)

    net, condition, turn = Net(), Net(), Net()
    count, next_count = (each.input("int32", ()) for each in (condition, turn))
    condition.model(condition.less(count, np.int32(2), like=DType.BOOL))
    turn.model(body(turn, turn.x), turn.add(next_count, 1))
    inputs = [net.x, Tensor.constant(np.zeros((), np.int32))]
    graphs = {"cond_subgraph_index": condition.graph, "body_subgraph_index": turn.graph}
    aside = net.mul(net.x, 1 / 3) if rounds_elsewhere else net.div(net.x, 3.0)
    y, _ = models.call(net, "WHILE", inputs, inputs, **graphs)
    y.name, aside.name = "y", "aside"
    return models.with_graphs(net.model(y, aside), condition, turn)


@pytest.mark.parametrize("rounds_elsewhere", [False, True])
def test_a_difference_that_no_region_before_it_explains_is_a_fault(rounds_elsewhere):
    first = looping(lambda net, x: net.maximum(x, x), False)
    second = looping(lambda net, x: net.minimum(x, 1e3), rounds_elsewhere)
    (fault,) = compare(first, second).faults
    assert "in 'y', though no changed region before it does" in fault


def test_a_rounding_error_in_a_loop_explains_what_the_loop_gives():
    first = looping(lambda net, x: net.div(x, 3.0), False)
    second = looping(lambda net, x: net.mul(x, 1 / 3), False)
    assert compare(first, second).verdict == "within tolerance"


def to_product(op):
    return emit("MUL", op.input(0), np.float32(1 / 3))


ROUNDS = wrong("DIV", to_product, Fidelity.ROUNDING)


def test_a_rounding_error_that_ends_in_a_nan_is_a_fault():
    content = models.plain(lambda net, x: net.sqrt(net.sub(net.div(x, 3.0), net.mul(x, 1 / 3))))
    found = failure(content, ROUNDS)
    assert found.faults[0].startswith("From end to end, the outputs differ by inf")
    assert [suspect[:3] for suspect in found.suspects] == [(0, {0}, ("blunder",))]


def scores(bias):
    return models.plain(lambda net, x: net.add(x, bias), shape=(1, 2))


@pytest.mark.parametrize(
    ("margins", "verdict"),
    [
        ([0.1], "different"),
        ([0.01] * 20, "different"),
        ([0.01], "partly checked"),
        ([0.0] * 20, "partly checked"),
        ([0.0, 0.1, 0.9], "within tolerance"),
    ],
)
def test_no_agreement_on_top1_is_never_within_tolerance(margins, verdict):
    data = np.float32([[1, 1 - margin] for margin in margins])
    assert compare(scores([0, 0]), scores([0, 0.2]), data=data, rtol=0.5).verdict == verdict


def guarded(source):
    return lambda net, x: net.maximum(source(net, x), 0.0)


def quotient(net, x):
    return net.div(net.abs(x), net.abs(x))


@pytest.mark.parametrize("place", [models.plain, models.before_custom, models.in_idle_branch])
@pytest.mark.parametrize("source", [lambda net, x: net.sqrt(x), quotient])
def test_a_lost_guard_against_nan_is_a_fault(source, place):
    rule = wrong("MAXIMUM", lambda op: emit("ABS", op.input(0)))
    assert "They differ by inf" in failure(place(guarded(source)), rule).faults[0]


def normalized(scales_first):
    """Ten tenths do not add up to one, so one order leaves a residue of equal values."""
    net = Net(shape=(4, 10))
    if scales_first:
        mean = net.sum(net.mul(net.x, 0.1), [1], keep_dims=True)
    else:
        mean = net.mul(net.sum(net.x, [1], keep_dims=True), 0.1)
    centred = net.sub(net.x, mean)
    variance = net.mean(net.square(centred), [1], keep_dims=True)
    y = net.mul(centred, net.rsqrt(net.add(variance, 1e-12)))
    for number, op in enumerate(net.graph.ops):
        op.out.name = f"{scales_first}{number}"  # nothing inside pairs, so it is one region
    return net.bytes(named(y))


def test_a_rounding_error_that_a_norm_magnifies_on_equal_inputs_is_no_fault():
    found = models.as_rewrite(normalized(False), normalized(True), fidelity=Fidelity.ROUNDING)
    assert found.faults == []
    assert found.output_gaps[0].error > 0.01  # only the equal inputs come near this
    assert found.gaps[0].error < 1e-5


def test_an_exact_region_is_held_to_its_result_on_equal_inputs():
    (gap,) = models.as_rewrite(normalized(False), normalized(True)).gaps
    assert gap.error > 0.01


@pytest.mark.parametrize(("dtype", "runs"), [("int8", "once"), ("float32", "5 times")])
def test_compare_stops_only_at_a_fault_that_louder_inputs_cannot_excuse(dtype, runs):
    first, second = (
        models.plain(lambda net, x, c=c: net.add(x, c, like=x), dtype) for c in (0.5, -0.5)
    )
    found = compare(first, second)
    assert found.verdict == "different"
    assert found.checked[0].startswith(f"The model ran {runs} ")


def test_infinity_is_not_the_largest_float():
    content = models.plain(lambda net, x: net.mul(x, net.div(1.0, net.sqrt(net.abs(x)))))
    rule = wrong("DIV", lambda op: emit("RSQRT", op.input(1).producer.input(0)), Fidelity.ROUNDING)
    assert "They differ by inf" in failure(content, rule).faults[0]


@pytest.mark.parametrize("reader", ["atan2", "maximum"])
def test_the_sign_of_a_zero_counts_where_an_op_tells(reader):
    net = Net()
    y = net.reshape(net.neg(net.sub(net.x, net.input())), [-1, 6, 6, 4])
    content = net.bytes(getattr(net, reader)(y, net.input()))
    rule = wrong("NEG", lambda op: emit("SUB", *op.input(0).producer.inputs[::-1]))
    if reader == "maximum":
        assert applying(content, rule, only="blunder").report.check.verdict == "identical"
    else:
        (suspect,) = failure(content, rule).suspects
        assert "6.28" in suspect.reason


def test_each_region_that_fails_is_a_suspect_in_its_own_graph():
    content = models.second_signature(lambda net, x: net.abs(net.neg(named(net.abs(x)))))
    first, second = failure(content, wrong("ABS", to_relu)).suspects
    assert first[:3] == (1, {0}, ("blunder",))
    assert second[:3] == (1, {2}, ("blunder",))
    assert first.reason.startswith("the result differed by ")


def test_a_rewrite_that_times_out_is_a_fault():
    net = Net(shape=(1, 256, 256, 64))
    content = net.bytes(net.neg(net.conv(net.x, 256, kernel=9)))
    rule = wrong("NEG", lambda op: emit("MUL", op.input(0), np.float32(-1)))
    found = failure(content, rule, timeout=0.001)
    assert "rewritten by blunder, and was not run" in found.faults[0]
    (suspect,) = found.suspects
    assert isinstance(suspect, Suspect)
    assert suspect.reason.startswith("the check could not run it: ")


def test_a_memory_plan_that_overlaps_is_a_fault():
    def planned(step):
        model = read(content)
        model.set_metadata(MEMORY_PLAN, np.int32([1, 0, 0]).tobytes())
        for number, op in enumerate(model.ops()):
            op.out.arena_offset = number * step
        return bytes(write(model))

    content = models.plain(lambda net, x: net.conv(net.conv(x)), "int8")
    assert "The memory plan puts no tensor" in said(compare(content, planned(64)))
    assert "which is still needed" in "".join(compare(content, planned(0)).faults)
