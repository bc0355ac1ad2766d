"""`compare` on any two models: what it catches, what it lets through, and what it says."""

import numpy as np
import pytest

from tests import oracle
from tests.nets import Net, encoding
from tests.validate import faults, models
from tflite_post import compare, optimize
from tflite_post.format import read, write
from tflite_post.ir import CUSTOM, Declared, DType, Op, Quant, Tensor
from tflite_post.rewrite.build import options_for


def block(net, x):
    x = net.conv(x, padding="same", activation="relu")
    x = net.depthwise(net.pad(x, [[0, 0], [0, 2], [0, 2], [0, 0]]), padding="valid")
    return net.conv(net.relu(x) if not x.is_quantized else x, padding="same")


def said(comparison):
    return "\n".join([*comparison.faults, *comparison.left_out, *comparison.checked])


def edited(content, edit):
    model = read(content)
    edit(model.graphs[0])
    return bytes(write(model))


@pytest.mark.parametrize("place", models.PLACES)
def test_planted_faults_are_caught_in_every_place(place):
    content = place(block)
    for name, faulty in faults.planted(content, 0.5):
        assert not compare(content, faulty), name
        assert not compare(content, faults.nameless(faulty)), name


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_planted_faults_are_caught_in_every_type(dtype):
    net = Net(dtype)
    content = net.bytes(block(net, net.x), net.pool(net.x))
    assert faults.missed(content, places=(0, 0.4, 0.9)) == []


def test_an_extra_op_without_names_shows_although_the_output_is_saturated():
    first = models.saturated(lambda net, x: net.conv(net.conv(x)))
    second = models.saturated(lambda net, x: net.conv(net.relu(net.conv(x))))
    assert not compare(first, faults.nameless(second))


def test_an_op_that_only_looks_unmoved_raises_no_alarm():
    def best(net, x):
        return net.arg_max(x, 3, like=DType.INT32, output_type=2)

    first = models.plain(lambda net, x: best(net, net.mul(net.neg(x), 4.0)))
    second = models.plain(lambda net, x: best(net, net.neg(x)))
    assert compare(faults.nameless(first), faults.nameless(second)).verdict == "identical"


@pytest.mark.parametrize("place", models.PLACES)
@pytest.mark.parametrize("strip_names", [False, True])
def test_an_optimized_model_raises_no_alarm(place, strip_names):
    content = place(lambda net, x: net.relu6(net.mul(block(net, x), [3, 1, 0.3, 2])))
    result = optimize(content, strip_names=strip_names)
    assert result.report.fired or place is models.after_custom  # which may give a NaN
    assert compare(content, bytes(result)).verdict == result.report.check.verdict


@pytest.mark.parametrize("strip_names", [False, True])
@pytest.mark.parametrize("inner", ["int8", "int16"])
@pytest.mark.parametrize("kind", [None, "int8", "uint8", "int16"])
def test_other_input_and_output_types_raise_no_alarm(kind, inner, strip_names):
    def body(net, x):
        return net.dequantize(net.conv(net.quantize(x, inner, 0.05 if inner == "int8" else 2e-4)))

    content = models.plain(body)
    options = {"input_type": kind, "output_type": kind} if kind else {"strip_io": True}
    result = bytes(optimize(content, strip_names=strip_names, **options))
    comparison = compare(content, result)
    assert comparison.faults == []
    assert f"went from float32 to {kind or inner}" in said(comparison)


def test_a_branch_is_paired_although_the_models_have_other_numbers_of_graphs():
    first = models.in_idle_branch(lambda net, x: net.abs(x))
    assert compare(first, models.in_idle_branch(lambda net, x: net.abs(x), spare_graphs=1))
    assert not compare(first, models.in_idle_branch(lambda net, x: net.relu(x), spare_graphs=1))


def test_swapped_outputs_that_are_inputs_too():
    def passing(order):
        net = Net()
        ends = [net.x, net.input()]
        for tensor in ends:
            tensor.name = ""
        return net.bytes(models.custom(net, net.x), *ends[::order])

    assert compare(passing(1), passing(1))
    assert not compare(passing(1), passing(-1))


def test_a_variable_written_too_early_shows_beside_a_rounding_error():
    first = models.on_state(lambda net, x: net.div(x, 3.0))
    second = models.on_state(lambda net, x: net.mul(x, 1 / 3), writes_first=True)
    assert "another order" in said(compare(first, second))


def test_a_changed_unknown_op_is_a_fault():
    def rename(graph):
        next(op for op in graph.ops if op.is_custom).kind = "custom:Other"

    content = models.before_custom(block)
    assert not compare(content, edited(content, rename))


def test_signature_keys_may_not_change_places():
    net = Net()
    content = net.bytes(net.abs(net.x), net.neg(net.x), signature=True)
    model = read(content)
    keyed = model.signatures[0].outputs
    keyed["out0"], keyed["out1"] = keyed["out1"], keyed["out0"]
    assert "gives 'out0' to another tensor" in said(compare(content, bytes(write(model))))


def test_a_stale_signature_raises_no_alarm():
    model = read(models.plain(block))
    model.signatures[0].outputs["out0"] = next(model.ops()).input(1)
    assert compare(bytes(write(model)), bytes(write(model))).verdict == "identical"


def scaled(factor):
    return models.plain(lambda net, x: net.mul(net.tanh(x), factor))


def stepped(steps):
    return models.plain(lambda net, x: net.add(x, 0.05 * steps, like=x), "int8")


@pytest.mark.parametrize(
    ("first", "second", "options", "verdict"),
    [
        (scaled(1), scaled(1), {}, "identical"),
        (scaled(1), scaled(1.00001), {}, "within tolerance"),
        (scaled(1), scaled(1.00001), {"rtol": 0}, "different"),
        (scaled(1), scaled(1.01), {}, "different"),
        (scaled(1), scaled(1.01), {"lossy": True}, "within tolerance"),
        (scaled(1), scaled(1.01), {"rtol": 0.02}, "within tolerance"),
        (scaled(1), scaled(1.01), {"atol": 0.02}, "within tolerance"),
        (scaled(1), scaled(1.01), {"atol": 0.005}, "different"),
        (scaled(1), scaled(np.nan), {"rtol": 1000}, "different"),
        (stepped(1), stepped(3), {}, "different"),
        (stepped(1), stepped(3), {"steps": 1}, "different"),
        (stepped(1), stepped(3), {"steps": 2}, "within tolerance"),
        (stepped(1), stepped(3), {"atol": 0.11}, "within tolerance"),
        (models.after_custom(block), models.after_custom(block), {}, "partly checked"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_verdicts_and_tolerances(first, second, options, verdict):
    comparison = compare(first, second, **options)
    assert comparison.verdict == comparison.to_dict()["verdict"] == verdict
    assert bool(comparison) == (verdict != "different")


def test_errors_are_given_in_steps_or_as_shapes():
    assert "by 2 quantization steps in 'add0'" in compare(stepped(1), stepped(3)).faults[0]
    first, second = (models.plain(lambda net, x, n=n: net.pool(x, size=n)) for n in (2, 3))
    (gap,) = compare(first, second, rtol=1000).gaps
    assert (gap.tensor, gap.shapes) == ("max_pool_2d0", ((1, 5, 5, 4), (1, 4, 4, 4)))


@pytest.mark.parametrize(("scale", "passes"), [(0.02, True), (1e-5, False)])
def test_a_float_model_against_a_quantized_one(scale, passes):
    def quantized(net, x):
        return net.conv(x, like=encoding("int8", scale))

    first, second = models.plain(lambda net, x: net.conv(x)), Net("int8", quant=(0.01, 0))
    assert bool(compare(first, second.bytes(quantized(second, second.x)), steps=4)) == passes


def test_a_float_model_against_its_conversion():
    tf = pytest.importorskip("tensorflow")
    random = np.random.default_rng(0)
    weights = random.standard_normal((2, 8, 8)).astype(np.float32)
    data = random.standard_normal((50, 1, 8)).astype(np.float32)
    function = tf.function(lambda x: tf.nn.relu(x @ weights[0]) @ weights[1])
    concrete = function.get_concrete_function(tf.TensorSpec((1, 8)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], function)
    first = converter.convert()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in data)
    second = converter.convert()
    assert not compare(first, second, data=data)
    comparison = compare(first, second, data=data, rtol=0.1)
    assert comparison.verdict == "within tolerance"
    assert comparison.top1_agreement > 0.9


def test_index_inputs_get_values_that_run():
    net = Net("int32", (5,))
    content = net.bytes(net.relu(net.relu(net.gather(net.normal(2, 3), net.x))))
    assert optimize(content).report.check.verdict == "identical"


def test_string_inputs_get_values_that_run():
    def picking(index):
        net = Net("string", (8,))
        return net.bytes(net.gather(net.x, index))

    assert compare(picking([0, 1, 2]), picking([0, 1, 2])).verdict == "identical"
    assert not compare(picking([0, 1, 2]), picking([3, 4, 5]))


@pytest.mark.parametrize("factor", [1, 1.000001])
def test_a_model_that_does_not_repeat_itself_is_said_to(factor):
    def noisy(factor):
        net = Net()
        x, drawn = net.mul(net.x, factor), Tensor(DType.FLOAT32, (4,), name="drawn")
        shape = Tensor.constant(np.array([4], np.int32))
        net.graph.add(Op("RANDOM_UNIFORM", [shape], [drawn], options_for("RANDOM_UNIFORM")))
        return net.bytes(net.add(x, drawn))

    comparison = compare(noisy(1), noisy(factor))
    assert comparison.verdict == "partly checked"
    assert "does not repeat its own 'drawn'" in said(comparison)
    assert not compare(noisy(1), noisy(2))


@pytest.mark.parametrize(("new_shape", "sizes"), [([-1], "2 sizes"), ([4], "one size")])
def test_the_report_counts_the_sizes_that_ran(new_shape, sizes):
    content = models.plain(lambda net, x: net.reshape(x, new_shape), shape=(-1, 4))
    assert f"seeded inputs of {sizes}" in said(compare(content, content))


def op_of(graph, kind):
    return next(op for op in graph.ops if op.kind == kind)


def reverse_ops(graph):
    graph.ops = {op: rank for rank, op in enumerate(reversed(graph.ops))}


def store_other_shape(graph):
    op_of(graph, "CONV_2D").out.declared = Declared.of((1, 9, 9, 4))


def version(number):
    return lambda graph: setattr(op_of(graph, "CONV_2D"), "version", number)


def rescale_bias(graph):
    bias = op_of(graph, "CONV_2D").input(2)
    bias.quant = Quant.of(bias.quant.scales * 1.01)


def rescale_reshape(graph):
    op_of(graph, "RESHAPE").out.quant = Quant.of(0.1001, 1)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (reverse_ops, "runs before the op that writes"),
        (store_other_shape, "is stored as [1, 9, 9, 4]"),
        (version(1), "says version 1, but needs 3"),
        (version(99), "which no runtime knows"),
        (rescale_bias, "The bias scale"),
        (rescale_reshape, "needs one scale and zero point"),
    ],
)
def test_what_the_interpreter_forgives_counts_if_it_is_new(edit, words):
    content = models.plain(lambda net, x: net.reshape(net.conv(x), [-1]), "int8")
    faulty = edited(content, edit)
    comparison = compare(content, faulty, steps=255)
    assert words in "".join(comparison.faults)
    assert "No fault was added" not in said(comparison)
    assert compare(faulty, faulty)


def test_a_missing_kernel_that_only_the_result_meets_at_loading_is_no_fault():
    """LiteRT prepares nothing behind a computed shape until it runs."""
    net = Net(shape=(1, 6))
    shape = net.shape(net.x, like=DType.INT64, out_type=DType.INT64.value)
    flat = net.reshape(net.x, net.cast(shape, "int32"))
    out = Tensor(DType.FLOAT32, (1, 6))
    net.graph.add(Op(f"{CUSTOM}FlexUnknown", [flat], [out]))
    original = net.bytes(out)
    oracle.interpreter(original).allocate_tensors()
    result = optimize(original, batch=1)
    assert "SHAPE" not in oracle.op_names(result)
    assert "was not run as a whole" in said(result.report.check)


def test_an_op_that_neither_model_can_run_is_not_rewritten():
    """The original, too, fails at its PADV2, but only when it runs."""
    net = Net("int16", (1, 6))
    shape = net.shape(net.x, like=DType.INT64, out_type=DType.INT64.value)
    flat = net.reshape(net.x, net.cast(shape, "int32"))
    original = net.bytes(net.padv2(flat, [[0, 0], [1, 1]], np.float32([1])))
    oracle.interpreter(original).allocate_tensors()
    rewritten = optimize(original, no_validate=True, input_shape=[1, 6])
    assert oracle.op_names(rewritten) == ["PADV2"]
    comparison = compare(original, rewritten)
    assert "was not run as a whole" in said(comparison)
    assert "Only the first model runs" not in said(comparison)
    assert "was not run: " in comparison.faults[0]


def test_a_result_of_a_loop_that_nothing_reads_is_not_compared():
    """LiteRT leaves in it whatever the memory held."""
    content = models.in_loop(lambda net, x: net.relu(x))
    comparison = compare(content, content)
    assert comparison.verdict == "identical"
    assert "2 tensors were compared" in said(comparison)


def test_an_absolute_tolerance_accepts_terms_that_cancel():
    def centred_mean(shift):
        def body(net, x):
            centred = net.sub(x, net.mean(x, [1, 2], keep_dims=True))
            if shift is None:
                return net.mean(centred, [1, 2])
            return net.mean(net.mean(net.add(centred, shift), [2]), [1])

        return models.plain(body)

    assert compare(centred_mean(None), centred_mean(0.0), atol=1e-6).verdict == "within tolerance"
    assert not compare(centred_mean(None), centred_mean(1e-4), atol=1e-6)


def test_a_saturation_is_excused_where_the_models_reshape_at_different_places():
    def model(saturates):
        net = Net("int8", (1, 1, 6, 4))
        wide = encoding("int8", 0.2)
        if saturates:
            flat = net.reshape(net.add(net.x, net.x, like=net.x), [1, 6, 4])
            flat = net.quantize(flat, scale=0.2)
            image = net.reshape(flat, [1, 1, 6, 4])
        else:
            image = net.add(net.x, net.x, like=wide)
            flat = net.reshape(image, [1, 6, 4])
        flat.name, image.name = "flat", "image"
        return net.bytes(flat, image)

    assert compare(model(True), model(False), lossy=True).verdict == "within tolerance"


def test_an_interpreters_long_complaint_is_cut():
    """It has a sentence for each bias that names an axis of its filter."""
    net = Net("int8")
    y = net.x
    for _ in range(12):
        y = net.conv(y, kernel=1)
    model = read(net.bytes(y))
    for op in model.ops():
        op.input(2).quant = op.input(2).quant._replace(axis=3)
    model.graphs[0].add(Op(CUSTOM + "Unknown", model.graphs[0].outputs, []))  # nor on Micro
    content = bytes(write(model))
    (line,) = compare(content, content).left_out
    assert "quantized_dimension" in line
    assert len(line) < 400
