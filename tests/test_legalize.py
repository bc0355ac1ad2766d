"""What lies outside a target is lowered, or refused with its true reason."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflite_post
from tests import oracle
from tests.format.objects import CODE, TYPE, Draft, metadata, unpack
from tests.nets import Net, encoding
from tests.rewrite.promises import assert_settled, misfits
from tflite_post.format import write
from tflite_post.ir import Declared, DType, Quant, Tensor
from tflite_post.passes.legalize import LOWERINGS

MICRO, EXPLICIT, LOSSY = {"target": "micro"}, {"explicit_broadcast": True}, {"lossy": True}
FIVE_AXES = (2, 2, 2, 3, 4)


def runtime(release):
    return {"runtime": release}


def model(build, *arguments):
    net = Net(*arguments)
    return net.bytes(build(net, net.x))


def fitted(original, options):
    result = tflite_post.optimize(original, **options)
    assert result.report.check.verdict in ("identical", "within tolerance"), result.report
    assert not misfits(bytes(result), options)
    oracle.assert_same_outputs(original, result, result.report.fidelity)
    if options.get("target") == "micro":
        inputs = oracle.random_inputs(original, dynamic_size=1)
        (expected,), (found,) = oracle.run(result, inputs), oracle.run_micro(result, inputs)
        step = 1e-5 if expected.dtype.kind == "f" else 1
        np.testing.assert_allclose(found.astype(float), expected, atol=step)
    return result


def refusal(original, options):
    with pytest.raises(tflite_post.RequestError) as caught:
        tflite_post.optimize(original, **options)
    return str(caught.value)


def sparse_fc(densifies=False, dtype=np.float32):
    """With the weights [[1, 0, 0, 2], [0, 0, 3, 0]], stored by rows."""
    rows = schema.DimensionMetadataT(0, 2)
    starts, columns = schema.Int32VectorT([0, 2, 3]), schema.Int32VectorT([0, 3, 2])
    sparsity = schema.SparsityParametersT([0, 1], None, [rows])
    sparsity.dimMetadata.append(schema.DimensionMetadataT(1, 0, 1, starts, 1, columns))
    draft, stored = Draft(), getattr(TYPE, np.dtype(dtype).name.upper())
    x = draft.input()
    weights = draft.tensor((2, 4), stored, np.array([1, 2, 3], dtype).tobytes(), sparsity=sparsity)
    if densifies:
        weights = draft.op(CODE.DENSIFY, [weights], outputs=[draft.tensor((2, 4), stored)])
    if dtype is np.float16:
        weights = draft.op(CODE.DEQUANTIZE, [weights], outputs=[draft.tensor((2, 4))], version=3)
    operands, options = [x, weights, -1], schema.FullyConnectedOptionsT()
    version = 1 if densifies else 8
    draft.output(CODE.FULLY_CONNECTED, operands, options, [draft.tensor((1, 2))], version)
    return draft.pack()


def select(net, x):
    return net.select(net.input("bool", x.shape), x, net.input(shape=x.shape), like=x)


def asymmetric_fc(net, x):
    weights = Tensor.constant(np.arange(-10, 10, dtype=np.int8).reshape(5, 4), Quant.of(0.1))
    return net.fc(x, weights=weights, asymmetric_quantize_inputs=True)


def uneven_fc(net, x):
    stored = net.random.integers(-127, 128, (5, 4)).astype(np.int8)
    scales = np.array([1, 1e-3, 1e-3, 1e-3, 1e-3]) / 127
    return net.fc(x, weights=Tensor.constant(stored, Quant.of(scales)))


def overstated(net, x):
    y = net.add(x, 2)
    y.producer.version = 4
    return y


FC = "FULLY_CONNECTED"
FUSED_DECONV = model(lambda n, x: n.deconv(x, activation="relu"))
PER_CHANNEL_FC = model(lambda n, x: n.fc(x), "int8")
HYBRID_FC = model(lambda n, x: n.fc(x, weights="int8"))
LOWERED = {
    "fused deconv": (FUSED_DECONV, runtime("2.12"), "unfuse_activation", "TRANSPOSE_CONV RELU"),
    "fused int8 deconv": (
        model(lambda n, x: n.deconv(x, activation="relu6"), "int8"),
        runtime("2.12"),
        "unfuse_activation",
        "TRANSPOSE_CONV RELU6",
    ),
    "relu 0 to 1": (model(lambda n, x: n.relu_0_to_1(x)), MICRO, "spell_out_relu", None),
    "relu that clamps nothing": (
        model(lambda n, x: n.relu_0_to_1(x), "int8", (1, 4), (1 / 255, -128)),
        MICRO | {"skip": "clamps"},
        "spell_out_relu",
        "RESHAPE",
    ),
    "requantizing relu": (
        model(lambda n, x: n.relu6(x, like=encoding("int8", 0.1)), "int8"),
        MICRO | LOSSY,
        "split_requantizing_relu",
        None,
    ),
    "float16": (model(lambda n, x: n.fc(x, weights="float16")), MICRO, "expand_constant", FC),
    "densify": (sparse_fc(True), MICRO, "expand_constant", FC),
    "sparse float16": (sparse_fc(True, np.float16), MICRO, "expand_constant", FC),
    "sparse kernel": (sparse_fc(), MICRO, "use_dense_weights", FC),
    "expand_dims": (
        model(lambda n, x: n.expand_dims(x, 0), "int32"),
        MICRO | {"only": "remove_dead_ops"},
        "use_reshape",
        "RESHAPE",
    ),
    "wide broadcast": (
        model(lambda n, x: n.sub(x, n.input(shape=(4,))), "float32", FIVE_AXES),
        runtime("2.2"),
        "broadcast_by_tiling",
        "RESHAPE TILE SUB",
    ),
    "wide constant": (
        model(lambda n, x: n.squared_difference(x, n.normal(4)), "float32", FIVE_AXES),
        runtime("2.2"),
        "make_broadcast_explicit",
        "SQUARED_DIFFERENCE",
    ),
    "tile": (
        model(lambda n, x: n.tile(x, [1, 2, 1, 3])),
        MICRO,
        "tile_by_concatenation",
        "CONCATENATION CONCATENATION",
    ),
    "many parts": (
        model(lambda n, x: n.concatenation(x, *(n.input() for _ in range(10)), axis=1)),
        MICRO,
        "nest_concatenation",
        "CONCATENATION CONCATENATION",
    ),
    "unread half": (
        model(lambda n, x: n.split(3, x, outputs=2, num_splits=2)[1]),
        runtime("2.10"),
        "use_split_v",
        "SPLIT_V",
    ),
    "select": (model(select), MICRO, "swap_select", "SELECT_V2"),
    "keep_num_dims": (
        model(lambda n, x: n.fc(x, keep_num_dims=True)),
        runtime("1.14"),
        "use_plain_fully_connected",
        f"{FC} RESHAPE",
    ),
    "hard swish": (
        model(lambda n, x: n.hard_swish(x)),
        runtime("1.14"),
        "spell_out_hard_swish",
        "ADD MUL MUL",
    ),
    "gelu": (model(lambda n, x: n.gelu(x, approximate=True)), MICRO, "spell_out_gelu", None),
    "per-channel": (PER_CHANNEL_FC, runtime("2.8") | LOSSY, "quantize_per_tensor", FC),
    "asymmetric": (model(asymmetric_fc), runtime("2.2") | LOSSY, "use_symmetric_inputs", FC),
    "dynamic range": (HYBRID_FC, MICRO | LOSSY, "use_float_weights", FC),
    "overstated": (model(overstated), runtime("2.2"), "correct_version", "ADD"),
}


@pytest.mark.parametrize("name", LOWERED)
def test_an_op_outside_the_target_is_lowered_for_good(name):
    original, options, lowering, ops = LOWERED[name]
    assert misfits(original, options)
    result = fitted(original, options)
    assert lowering in [name for name, _, _ in result.report.fired]
    assert ops in (None, " ".join(oracle.op_names(result)))
    assert_settled(bytes(result), options)


def test_every_lowering_has_a_case():
    """Those for a vendor's kernels are run on them, in tests/devices."""
    names = {rule.name for rule in LOWERINGS if rule.family == "lowerings"}
    assert names <= {case[2] for case in LOWERED.values()}


def test_weights_are_rounded_no_more_often_than_needed():
    assert len(fitted(HYBRID_FC, MICRO | LOSSY).report.fired) == 1


def test_weights_too_uneven_for_one_scale_become_float():
    result = fitted(model(uneven_fc), runtime("2.8") | LOSSY)
    assert [name for name, _, _ in result.report.fired] == ["use_float_weights"]


DYNAMIC = (-1, *FIVE_AXES[1:])
NO_KERNEL = "TFLite Micro has no kernel for"
NEEDS_LOSSY = "it could move a quantized or float16 value; --lossy allows it."
NEEDS_PINS = "its equivalent needs static sizes; --batch or --input-shape allows it."


@pytest.mark.parametrize(
    ("original", "options", "ending"),
    [
        (
            model(lambda n, x: n.add(x, [1, 2, 3, 4]), "uint8", (-1, 4)),
            MICRO,
            f"uint8 ADD (1 op): {NO_KERNEL} these types or options.",
        ),
        (
            model(lambda n, x: n.sign(n.conv3d(n.conv3d(x))), "float32", (1, 4, 4, 4, 2)),
            MICRO,
            f"CONV_3D (2 ops): {NO_KERNEL} it. float32 SIGN (1 op): {NO_KERNEL} it.",
        ),
        (
            PER_CHANNEL_FC,
            runtime("2.8"),
            f"per-channel int8 {FC} (1 op): it needs runtime 2.10.0, and {NEEDS_LOSSY}",
        ),
        (
            model(lambda n, x: n.conv(x, weights="int8")),
            MICRO,
            f"dynamic-range float32 CONV_2D (1 op): {NO_KERNEL} these types or options, "
            f"and {NEEDS_LOSSY}",
        ),
        (
            model(lambda n, x: n.conv(x), "float32", (1, -1, -1, 4)),
            MICRO,
            "its window does not fit its input. Give the true sizes with --input-shape.",
        ),
        (
            model(uneven_fc, "int8", (-1, 4)),
            runtime("2.8") | LOSSY,
            "with per-tensor dense layers.",
        ),
        (model(lambda n, x: n.quantize(n.gelu(x, approximate=True))), MICRO, NEEDS_LOSSY),
        (model(lambda n, x: n.gelu(x)), MICRO, "only its tanh form can be spelled out."),
        (model(lambda n, x: n.sub(3, x), "float32", DYNAMIC), runtime("2.2"), NEEDS_PINS),
        (model(lambda n, x: n.sub(3, x), "float32", DYNAMIC), EXPLICIT, NEEDS_PINS),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_refusal_gives_the_true_reason_and_a_way_out_that_works(original, options, ending):
    assert refusal(original, options).endswith(ending)
    for named, way_out in ((NEEDS_LOSSY, LOSSY), (NEEDS_PINS, {"batch": 1})):
        if named in ending:
            assert not misfits(bytes(tflite_post.optimize(original, **options | way_out)), options)


@pytest.mark.parametrize(
    ("build", "ops"),
    [
        (lambda n, x: n.add(x, n.normal(4)), "ADD"),
        (lambda n, x: n.mul(x, n.input(shape=(4,))), "BROADCAST_TO MUL"),
        (lambda n, x: n.greater(x, n.constant(1), like=DType.BOOL), "GREATER"),
        (lambda n, x: n.pow(x, 5), "POW"),
    ],
)
def test_no_broadcast_is_left_on_request(build, ops):
    assert " ".join(oracle.op_names(fitted(model(build), EXPLICIT))) == ops


@pytest.mark.parametrize(("options", "moves"), [(MICRO, 1), (runtime("2.13"), 1), ({}, 0)])
def test_outside_buffers_move_inside_where_they_would_not_load(options, moves):
    net = Net()
    built = net.model(net.conv(net.x))
    built.weights_outside = True
    built.set_metadata("buffer_location", b"outside flatbuffers")
    result = bytes(fitted(bytes(write(built)), options))
    assert any(buffer.offset > 1 for buffer in unpack(result).buffers) != moves
    assert ("buffer_location" in str(metadata(result))) != moves
    assert_settled(result, options)


def test_tflite_micro_gets_the_shapes_that_the_file_leaves_open():
    net = Net()
    inner = net.conv(net.x)
    built = net.model(net.pool(inner))
    inner.declared = Declared(None)
    assert_settled(bytes(fitted(bytes(write(built)), MICRO)), MICRO)


@pytest.mark.parametrize(
    ("shape", "axis", "is_pinned"), [((-1, 3), 0, True), ((-1, 3), 1, False), ((1, -1), 0, True)]
)
def test_tflite_micro_gets_placeholders_that_fit_together(shape, axis, is_pinned):
    net = Net(shape=shape)
    y = net.concatenation(net.x, net.abs(net.x), axis=axis)
    built = net.model(y)
    y.declared = Declared.of(y.shape)  # as converters do, with 1 for each dynamic size
    result = tflite_post.optimize(bytes(write(built)), **MICRO)
    assert any("is pinned" in note for note in result.report.notes) == is_pinned
    inputs = oracle.random_inputs(result, dynamic_size=1)
    np.testing.assert_array_equal(oracle.run_micro(result, inputs), oracle.run(result, inputs))


def test_a_size_that_depends_on_the_data_does_not_fit_tflite_micro():
    net = Net(shape=(6, 4))
    original = net.bytes(net.abs(net.slice(net.x, [0, 0], net.input("int32", (2,)))))
    reason = "its size depends on the data, and TFLite Micro has only fixed sizes"
    assert refusal(original, MICRO).endswith(f"Micro. float32 SLICE (1 op): {reason}.")
    assert [*tflite_post.inspect(original).rejected["TFLite Micro"]] == [f"float32 SLICE: {reason}"]


def test_a_lossy_step_that_fails_the_check_names_a_way_out_that_works():
    net = Net(shape=(50, 8))
    original = net.bytes(net.fc(net.x, weights="int8", activation="relu_n1_to_1"))
    with pytest.raises(tflite_post.MismatchError, match=r"use_float_weights.* --rtol") as caught:
        tflite_post.optimize(original, **MICRO, **LOSSY)
    assert "--skip" not in str(caught.value)
    assert tflite_post.optimize(original, **MICRO, **LOSSY, rtol=0.5).report.check


@pytest.mark.usefixtures("no_devices")
def test_the_rules_may_use_what_a_lowering_has_made_portable():
    net = Net("int8", (1, 4))
    y = net.mul(net.x, [[1], [-1]])
    result = fitted(net.bytes(y, net.maximum(y, 0)), EXPLICIT)
    assert oracle.op_names(result) == ["BROADCAST_TO", "MUL", "RELU"]
    assert_settled(bytes(result), EXPLICIT)


@pytest.mark.parametrize(
    ("build", "dtype", "release"),
    [
        (lambda n, x: n.add(x, n.input(shape=(2, 1, 2, 1, 4))), "float32", "2.14.0"),
        (lambda n, x: n.mul(x, n.input(shape=(2, 1, 2, 1, 4))), "float32", "2.15.0"),
        (lambda n, x: n.mul(x, n.input(shape=(2, 1, 1, 1, 4))), "float32", "1.5.0"),
        (lambda n, x: n.add(x, [1, 2, 3, 4]), "int32", "2.14.0"),
        (lambda n, x: n.batch_matmul(x, x, adj_y=True), "float32", "2.10.0"),
        (lambda n, x: n.sum(x, [1]), "int8", "2.14.0"),
        (lambda n, x: n.sum(x, [1], like=encoding("int8", 0.2)), "int8", "2.13.0"),
        (lambda n, x: n.reshape(x, [-1]), "int4", "2.11.0"),
    ],
)
def test_what_no_version_tells_counts_too(build, dtype, release):
    assert tflite_post.inspect(model(build, dtype, FIVE_AXES)).oldest_runtime == release


def test_the_stated_runtime_follows_the_ops():
    net = Net()
    built = net.model(net.deconv(net.x, activation="relu"))
    built.set_metadata("min_runtime_version", b"2.13.0".ljust(16, b"\0"))
    result = bytes(fitted(bytes(write(built)), runtime("2.12")))
    assert b"2.3.0\0" in result
    assert b"2.13.0" not in result
