"""Each lowering and each numpy kernel, against TensorFlow's own op."""

import math

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tflite_post
from tests import oracle
from tests.nets import Net, pinned_inputs, without_devices
from tflite_post.analysis.special_values import SpecialValues
from tflite_post.ir import Buffer, Declared, DType, Op, Quant, Tensor
from tflite_post.ops.flex import EQUIVALENTS, PREFIX
from tflite_post.runtime.flex_kernels import KERNELS

tf = pytest.importorskip("tensorflow")


class FlexNet(Net):
    """`values` holds what TensorFlow computes for each tensor."""

    def __init__(self):
        super().__init__()
        self.graph.inputs.clear()
        self.values = {}

    def given(self, value):
        tensor = self.input(value.dtype.name, value.shape, quant=None)
        self.values[tensor] = value
        return tensor

    def data(self, *shape, dtype="float32"):
        """Of either sign and never zero. Floats are quarters, and int64 needs all its bits."""
        numbers = self.random.integers(1, 30, shape) * self.random.choice([-1, 1], shape)
        if dtype == "int64":
            numbers = numbers * self.random.choice([1, (1 << 33) + 1], shape)
        special = {"float32": numbers / 4, "bool": numbers > 0}
        return self.given(np.asarray(special.get(dtype, numbers)).astype(dtype))

    def flex(self, name, *operands, **attributes):
        inputs = [t if isinstance(t, Tensor) else Tensor.constant(as_array(t)) for t in operands]
        values = [self.values.get(tensor, tensor.value) for tensor in inputs]
        results = tf.nest.flatten(call(name, values, attributes))
        with tf.Graph().as_default():
            node = tf.nest.flatten(call(name, values, attributes))[0].op.node_def
        outputs = [Tensor(DType[r.dtype.name.upper()], tuple(r.shape)) for r in results]
        op = Op(PREFIX + name, inputs, outputs)
        node.name = f"model/{name}_{len(self.graph.ops)}"
        set_node(op, node)
        for tensor, result in zip(outputs, results, strict=True):
            tensor.name, self.values[tensor] = f"y{len(self.values)}", np.asarray(result)
        self.graph.add(op)
        return outputs if len(outputs) > 1 else outputs[0]

    def checked(self, *outputs, target="litert", **options):
        """The result. Where no Flex op is left, LiteRT has computed what TensorFlow does."""
        with without_devices():
            model, options = self.bytes(*outputs), pinned_inputs(self) | options
            result = tflite_post.optimize(model, target=target, explain=True, **options)
        if "Flex" not in ops(result):
            found = oracle.run(result, [self.values[tensor] for tensor in self.graph.inputs])
            for value, tensor in zip(found, outputs, strict=True):
                assert_close(value, self.values[tensor], result.report.fidelity == "exact")
        return result


def as_array(value):
    return value if isinstance(value, np.ndarray) else np.array(value, np.int32)


def call(name, values, attributes):
    function = getattr(tf.raw_ops, name)
    values = [tf.constant(value) for value in values]
    grouped = {"Pack": [values], "ConcatV2": [values[:-1], values[-1]]}.get(name, values)
    return function.__wrapped__(*grouped, **attributes)


def set_node(op, node):
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(node.op)
        builder.Blob(node.SerializeToString())
    payload = builder.Finish()
    # The node is a string that is not UTF-8, which the builder cannot write: change its type.
    payload[-4] = flexbuffers.Type.STRING << 2 | payload[-4] & 3
    op.extras = op.extras._replace(custom_options=Buffer(bytes(payload)))


def ops(model):
    return " ".join(oracle.op_names(model))


def reasons(result):
    return "\n".join(why for rule, _, why in result.report.declined if rule == "lower_flex_ops")


def assert_close(found, wanted, is_exact):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if is_exact or wanted.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted)
    else:
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)


def case(*operands, **attributes):
    """A tuple is the shape of an input; anything else is a constant."""
    return operands, attributes


def wide(*numbers):
    return np.array(numbers, np.int64)


X, HUGE = (2, 3, 4), 1 << 62
UNARY = [case(X), case(()), case((2, 1, 2, 1, 2, 3))]
BINARY = [case(X, X), case((), X), case(X, ()), case((), ()), case((2, 1, 4, 1), (3, 1, 5))]
BINARY += [case((2, 1, 2, 1, 2, 3), (2, 1, 2, 1, 2, 3))]
FIVE_AXES = case((2, 1, 2, 1, 3), (3, 1, 2, 1))
REDUCTIONS = [case(X, 1), case(X, [0, -1], keep_dims=True), case(X, wide(2, 0, 1))]
REDUCTIONS += [case((2, 1, 2, 3, 1, 2), [1, 3, 5]), case((1, 3, 3, 4), [1, 2], keep_dims=True)]
PADS = [(X, [[0, 1], [2, 0], [1, 1]]), ((3,), wide([1, 2])), ((1, 2, 1, 2, 2), [[1, 0]] * 5)]
CASES = {
    "Atan2": [case(X, X), case((), ())],
    "BatchMatMulV2": [case(X, (4, 5)), case((2, 1, 1, 4, 3), (3, 5, 4), adj_x=True, adj_y=True)],
    "BiasAdd": [case(X, (4,)), case((2, 1, 2, 3, 4), (4,))],
    "BroadcastTo": [case((3, 1), [2, 3, 4]), case((), wide(2, 2))],
    "Cast": [case(X, DstT=dtype) for dtype in ("float32", "int32", "int64", "bool")],
    "ConcatV2": [case(X, (2, 1, 4), X, -2), case((2, 1) * 3, (2, 1) * 3, np.array(5, np.int64))],
    "Cumsum": [case(X, -1), case(X, 1, exclusive=True), case(X, 0, reverse=True, exclusive=True)],
    "ExpandDims": [case(X, -1), case((), 0), case(X, wide(1))],
    "Gather": [case(X, [[1, 0], [1, 1]]), case((4,), 2)],
    "GatherV2": [case(X, wide(3, 0), -1), case(X, 2, 1)],
    "LeakyRelu": [case(X), case(X, alpha=-1.5), case(X, alpha=3.0), case(X, alpha=0.0)],
    "LogSoftmax": [case((3, 4)), case(X), case((5,))],
    "MatMul": [
        case((3, 4), (4, 2)),
        case((4, 3), (4, 2), transpose_a=True),
        case((3, 4), (2, 4), transpose_b=True),
    ],
    "Pack": [case(X, X, axis=-1), case((), (), ()), case(X, axis=1)],
    "Pad": [case(*pad) for pad in PADS],
    "PadV2": [case(*pad, ()) for pad in PADS],
    "Reshape": [case(X, [4, -1]), case(X, wide(-1, 2, 2))],
    "SelectV2": [
        case(np.array([True, False, True])[:, None], X, ()),
        case(np.array(True), (), X),
        case(np.array([True, False]), (2, 2), (2, 2)),
        case(np.array([[True]]), (), ()),
        case(np.array([True, False]), (2, 1, 2, 1, 2), (3, 1)),
    ],
    "Shape": [case(X), case(X, out_type="int64")],
    "Slice": [
        case(X, [0, 1, 1], [-1, 2, 2]),
        case((2, 1, 2, 3, 2), wide(1, 0, 0, 1, 0), wide(*[-1] * 5)),
    ],
    "Softmax": [case(X), case((5,)), case((2, 1, 2, 2, 3))],
    "Squeeze": [case((1, 3, 1)), case((1, 3, 1), axis=[-1]), case((1, 1), axis=[0, 1])],
    "StridedSlice": [
        case(X, [1], [2], [1]),
        case(X, [0, -1, 9], [9, 0, -9], [1, -1, -2]),
        case(X, wide(-HUGE, HUGE), wide(HUGE, -HUGE), wide(1, -1)),
        case(X, [1, 1, 1], [1, 1, 1], [1, -1, 2], begin_mask=5, end_mask=3),
        case(
            X,
            [0, 0, -1],
            [0, 0, 0],
            [1, 1, 1],
            ellipsis_mask=1,
            new_axis_mask=2,
            shrink_axis_mask=4,
        ),
        case(X, [1, 2], [2, 3], [1, 1], begin_mask=3, end_mask=2, shrink_axis_mask=2),
        case(X, [0, 1], [0, 2], [1, 1], new_axis_mask=1, shrink_axis_mask=1),
    ],
    "Tile": [case(X, [2, 1, 3]), case((2,), wide(2))],
    "Transpose": [case(X, [2, 0, 1]), case((2, 3, 1, 2, 2, 3), wide(5, 3, 1, 0, 2, 4))],
    **dict.fromkeys(("All", "Any", "Max", "Mean", "Min", "Prod", "Sum"), REDUCTIONS),
}


def cases_for(name, equivalent):
    if name in CASES:
        return CASES[name]
    return UNARY if equivalent.inputs == 1 else BINARY + [FIVE_AXES] * (equivalent.most_axes > 4)


def assert_kernel_agrees(net, op):
    with np.errstate(all="ignore"):
        found = KERNELS[op.kind](op, *(net.values.get(t, t.value) for t in op.operands))
    wanted = net.values[op.out]
    assert_close(np.asarray(found).astype(wanted.dtype), wanted, is_exact=False)


@pytest.mark.parametrize("name", [kind.removeprefix(PREFIX) for kind in EQUIVALENTS])
def test_lowering_and_kernel_agree_with_tensorflow(name, monkeypatch):
    monkeypatch.setattr(SpecialValues, "meets_non_finite", lambda *_: False)  # no divisor is 0 here
    equivalent = EQUIVALENTS[PREFIX + name]
    for dtype in equivalent.types.split():
        net, outputs = FlexNet(), []
        for operands, attributes in cases_for(name, equivalent):
            inputs = [net.data(*t, dtype=dtype) if type(t) is tuple else t for t in operands]
            outputs.append(net.flex(name, *inputs, **attributes))
            assert_kernel_agrees(net, outputs[-1].producer)
        result = net.checked(*outputs, only=["lower_flex_ops"], no_validate=True)
        assert set(oracle.op_names(result)) == {equivalent.kind}, reasons(result)


@pytest.mark.parametrize(
    ("name", "operands", "attributes"),
    [
        ("Slice", ([-1], [2]), {}),
        ("Slice", ([3], [2]), {}),
        ("Slice", ([0], [-2]), {}),
        ("Reshape", ([2, -2],), {}),
        ("Sum", (1,), {}),
        ("Gather", (-1,), {}),
        ("FloorDiv", (0,), {}),
        ("Div", (0,), {}),
        ("StridedSlice", ([1], [0], [-1]), {"shrink_axis_mask": 1}),
    ],
)
def test_kernel_rejects_what_tensorflow_rejects(name, operands, attributes):
    """Otherwise the check would blame the builtin op for failing on the same noise."""
    values = [as_array(value) for value in ([1, 2, 3, 4], *operands)]
    with pytest.raises(tf.errors.InvalidArgumentError):
        call(name, values, attributes)
    op = Op(PREFIX + name, [], [])
    node_with(name, **{key: {"i": value} for key, value in attributes.items()})(op)
    with pytest.raises(ValueError, match=r"\w"):
        KERNELS[op.kind](op, *values)


def floats(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize("name", ["Maximum", "Minimum", "Less", "Equal"])
def test_infinities_and_zeros_come_through(name):
    net = FlexNet()
    x, y = floats(np.inf, -np.inf, 0, 3e38, -2, 1), floats(2, 3, 1, 3e38, 0, -np.inf)
    assert "Flex" not in ops(net.checked(net.flex(name, net.given(x), net.given(y))))


def quantized(n):
    x = n.data(3, dtype="int8")
    x.quant = Quant.of(0.5, 0)
    return n.flex("Reshape", x, [3, 1])


def computed(n, value, dtype=np.int32):
    return n.given(np.array(value, dtype))


def unranked(n):
    x = n.flex("Softplus", n.data())
    x.declared = Declared(())
    return n.flex("Neg", x)


REFUSALS = [
    (lambda n: n.flex("Erf", n.data(3)), "no builtin op equals FlexErf"),
    (lambda n: n.flex("Neg", n.data(3, dtype="int8")), "NEG does not take int8"),
    (lambda n: n.flex("FloorDiv", n.data(3), n.data(3)), "FLOOR_DIV does not take float32"),
    (lambda n: n.flex("FloorMod", n.data(3), n.data(3)), "FLOOR_MOD does not take float32"),
    (lambda n: n.flex("Cumsum", n.data(3), 0, exclusive=True), "CUMSUM does not take float32"),
    (lambda n: n.flex("Cast", n.data(3, dtype="int32"), DstT="int8"), "what does not fit"),
    (lambda n: n.flex("Less", n.data(2, 1, 1, 1, 2), n.data(2)), "LESS takes 4 axes at most"),
    (lambda n: n.flex("Atan2", n.data(2, 2), n.data(2)), "ATAN2 does not broadcast"),
    (lambda n: n.flex("BiasAdd", n.data(1, 2, 2, 2), n.data(2), data_format="NCHW"), "not last"),
    (lambda n: n.flex("ConcatV2", n.data(2), n.data(2), computed(n, 0)), "its axis is computed"),
    (lambda n: n.flex("Reshape", n.data(4), computed(n, [2, 2], np.int64)), "no computed int64"),
    (lambda n: n.flex("AddV2", n.data(2), floats(0, -np.inf)), "a NaN or an infinity can arise"),
    (lambda n: n.flex("RealDiv", n.data(2), floats(0, 1)), "a NaN or an infinity can arise"),
    (lambda n: n.flex("Sum", n.data(2, 0), 1), "empty tensors"),
    (lambda n: n.flex("StridedSlice", n.data(3), wide(1), wide(3), wide(HUGE)), "in 32 bits"),
    (
        lambda n: n.flex("StridedSlice", n.data(3), [0, 1], [0, 3], [1, 1], ellipsis_mask=1),
        "an ellipsis stands for no axis",
    ),
    (lambda n: n.flex("GatherV2", n.data(2, 3), [[0], [2]], 1, batch_dims=1), "batch dimensions"),
    (lambda n: n.flex("ListDiff", n.data(3, dtype="int32"), [1])[0], "its inputs are computed"),
    (lambda n: n.flex("ListDiff", [1], [1])[0], "an empty constant"),
    (quantized, "it has quantized tensors"),
    (unranked, "the shape of an input is unknown"),
]


@pytest.mark.parametrize(("build", "reason"), REFUSALS)
def test_says_why_an_op_stays(build, reason):
    net = FlexNet()
    y = build(net)
    result = net.checked(y)
    assert y.producer.label in oracle.op_names(result)
    assert reason in reasons(result)
    if y.producer.label not in ("FlexGatherV2", "FlexListDiff"):
        assert_kernel_agrees(net, y.producer)


def test_default_target_takes_only_what_micro_has():
    net = FlexNet()
    x = net.flex("Sub", net.data(2, 3), net.data(3))
    y = net.flex("Pow", net.flex("Abs", x), floats(1.5))
    result = net.checked(y, target="portable")
    assert ops(result) == "SUB ABS FlexPow"
    assert "--target litert allows it" in reasons(result)
    assert ops(net.checked(y)) == "SUB ABS POW"


@pytest.mark.parametrize("name", ["Identity", "Snapshot", "StopGradient"])
@pytest.mark.parametrize("shape", [(2, 3), ()])
def test_identity_goes_or_becomes_a_copy(name, shape):
    net = FlexNet()
    x = net.data(*shape)
    y = net.flex(name, net.flex("Neg", net.flex(name, x)))
    outputs = y, net.flex(name, y), net.flex(name, x)
    result = net.checked(*outputs)
    assert sorted(oracle.op_names(result)) == ["NEG", "RESHAPE", "RESHAPE"]
    details = oracle.interpreter(result).get_output_details()
    assert [entry["name"] for entry in details] == [tensor.name for tensor in outputs]


def test_list_difference_of_constants_folds():
    net = FlexNet()
    kept, positions = net.flex("ListDiff", [3, 1, 0, 1, 2], [0, 7, 3], out_idx="int64")
    found = KERNELS[kept.producer.kind](kept.producer, *(t.value for t in kept.producer.inputs))
    np.testing.assert_array_equal(found, [net.values[kept], net.values[positions]])
    x = net.data(5, 3)
    outputs = net.flex("Gather", x, kept), net.flex("Gather", x, positions)
    assert ops(net.checked(*outputs)) == "GATHER GATHER"


def node_with(name, **attributes):
    values = {key: tf.compat.v1.AttrValue(**value) for key, value in attributes.items()}
    return lambda op: set_node(op, tf.compat.v1.NodeDef(op=name, attr=values))


def with_operand(name, value):
    def damage(op):
        op.kind, op.inputs = PREFIX + name, [*op.inputs, Tensor.constant(as_array(value))]

    return damage


def options_of(payload):
    return lambda op: setattr(op, "extras", op.extras._replace(custom_options=payload))


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("Neg", options_of(None), "its options are missing"),
        ("Neg", options_of(Buffer(b"\xff" * 20)), "its attributes are damaged"),
        ("LeakyRelu", node_with("LeakyRelu", alpha={"s": b"x"}), "its attributes are damaged"),
        ("Squeeze", node_with("Squeeze", squeeze_dims={"i": 1}), "its attributes are damaged"),
        ("Pack", node_with("Pack", axis={"i": 1 << 40}), "does not fit in 32 bits"),
        ("Neg", lambda op: setattr(op, "inputs", op.inputs * 2), "wrong number of inputs"),
        ("Neg", lambda op: setattr(op, "kind", PREFIX + "GatherV2"), "wrong number of inputs"),
        ("Neg", lambda op: setattr(op, "kind", PREFIX + "ListDiff"), "it is malformed"),
        ("Neg", with_operand("Reshape", 3), "only as a vector"),
        ("Neg", with_operand("Sub", 3), "it is malformed"),
        ("Identity", lambda op: setattr(op, "inputs", ()), "it is malformed"),
    ],
)
def test_leaves_a_damaged_op_alone(name, damage, reason):
    net = FlexNet()
    y = net.flex(name, net.data(1, 3))
    damage(y.producer)
    result = net.checked(y)
    assert ops(result) == y.producer.label
    assert reason in reasons(result)


@pytest.mark.parametrize(("divisor", "fuses"), [(math.sqrt(2), True), (1.5, False)])
def test_erf_formula_becomes_gelu(divisor, fuses):
    net = FlexNet()
    x = net.data(4, 8)
    erf = net.flex("Erf", net.flex("RealDiv", x, floats(divisor)))
    y = net.flex("Mul", net.flex("Mul", x, floats(0.5)), net.flex("AddV2", floats(1), erf))
    assert (ops(net.checked(y)) == "GELU") == fuses


def test_converted_model_with_a_dynamic_batch_runs_without_flex():
    weights = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)

    @tf.function(input_signature=[tf.TensorSpec((None, 3, 4))], autograph=False)
    def function(x):
        rows = tf.reshape(x - tf.reduce_mean(x, 1, keepdims=True), [tf.shape(x)[0] * 3, 4])
        y = tf.nn.leaky_relu(tf.nn.bias_add(rows @ weights, weights[0]), 0.1)
        return tf.nn.softmax(tf.transpose(tf.concat([y[:, ::-2], tf.tanh(y)], 1)))

    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    original = converter.convert()
    result = tflite_post.optimize(original, target="litert")
    assert "Flex" in ops(original)
    assert "Flex" not in ops(result)
    assert result.report.check.verdict in ("identical", "within tolerance")
    for batch in (1, 3):
        x = np.random.default_rng(batch).standard_normal((batch, 3, 4)).astype(np.float32)
        assert_close(oracle.run(result, [x])[0], function(x).numpy(), is_exact=False)


def test_reported_subtraction_runs_on_stock_litert(samples):
    result = tflite_post.optimize(samples / "cases/reports/flex_sub.tflite")
    assert (ops(result), result.report.check.verdict) == ("SUB MUL", "identical")
    assert oracle.run(result, oracle.random_inputs(result))


def test_tokenizer_loses_its_flex_arithmetic(samples):
    path = samples / "models/whitespace_tokenizer_flex_delegate.tflite"
    arithmetic = {"FlexSub", "FlexMul"}
    assert arithmetic <= set(oracle.op_names(path.read_bytes()))
    assert arithmetic.isdisjoint(oracle.op_names(tflite_post.optimize(path, target="litert")))
