"""Our numpy kernels and every rewrite, against Larq's own interpreter."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tflite_post
from tests import oracle
from tests.nets import Net, encoding
from tflite_post.analysis.inference import analyze, infer
from tflite_post.errors import RequestError
from tflite_post.format import read
from tflite_post.ir import CUSTOM, Buffer, Op, Tensor
from tflite_post.runtime.larq_kernels import KERNELS

FLOAT, PACKED, BOOL = encoding("float32"), encoding("int32"), encoding("bool")
INT8 = encoding("int8", 0.25, 3)
PADDINGS = {"valid": (1, 0), "ones": (0, 1), "zeros": (0, 0)}
ACTIVATIONS = ["none", "relu", "relu_n1_to_1", "relu6", "tanh"]
ONE_CONV = "LceQuantize LceBconv2d"
MIXED = [0.3, -0.7, 0, 1.1, -0.02]


@pytest.fixture(scope="module")
def larq():
    """`larq(model, inputs)` is the outputs by each set of kernels that takes the model."""
    python = os.environ.get("LARQ_PYTHON") or pytest.skip("needs LARQ_PYTHON")
    command = [python, "-I", Path(__file__).with_name("larq_server.py")]

    def run(model, inputs):
        found = {}
        for kernels in ("default", "reference", "indirect"):
            pickle.dump((bytes(model), kernels, [x.tolist() for x in inputs]), server.stdin)
            server.stdin.flush()
            if outputs := pickle.load(server.stdout):
                found[kernels] = [np.array(*output) for output in outputs]
        assert found, "no kernels take the model"
        return found

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield run


class LarqNet(Net):
    def __init__(self, dtype="float32", channels=32, batch=1):
        super().__init__(dtype, (batch, 7, 6, channels))

    def lce(self, name, inputs, out, **options):
        op = Op(f"{CUSTOM}Lce{name}", inputs, [out])
        op.extras = op.extras._replace(custom_options=Buffer(bytes(flexbuffers.Dumps(options))))
        out.name = f"{name}{len(self.graph.ops)}"
        self.graph.add(op)
        assert infer(op) is None
        return out

    def signs(self, x):
        return self.lce("Quantize", [x], PACKED.like())

    def op(self, kind, *operands, **options):
        if not kind.startswith(("GREATER", "LESS")):
            return super().op(kind, *operands, **options)
        result = super().op(kind, *operands, like=BOOL)
        result.name = f"model/quantizer/{kind}/as_long_as_a_converter_makes_it"  # pays for a SUB
        return result

    def unpacked(self, x, channels, like=FLOAT):
        return self.lce("Dequantize", [x], like.like((*x.shape[:-1], channels)))

    def bpool(self, x, size=(2, 3), stride=(2, 1), padding=0):
        window = {"filter_height": size[0], "filter_width": size[1], "padding": padding}
        strides = {"stride_height": stride[0], "stride_width": stride[1]}
        return self.lce("BMaxPool2d", [x], PACKED.like(), **window, **strides)

    def bconv(self, x=None, count=5, multiplier=1, bias=0, like=FLOAT, groups=1, **settings):
        """Of the signs of `x`."""
        x = x or self.x
        depth = x.shape[-1] // groups
        bits = self.random.integers(0, 2, (count, 3, 2, depth), np.uint8)
        bits = np.pad(bits, [(0, 0)] * 3 + [(0, -depth % 32)])
        filters = np.packbits(bits, -1, "little").view(np.int32)
        vectors = [*(np.resize(np.float32(v), count) for v in (multiplier, bias)), None]
        if like is PACKED:
            vectors = [None, None, np.int32(3 * depth + self.random.integers(-4, 5, count))]
        constants = [None if v is None else Tensor.constant(v) for v in (filters, *vectors)]
        options = conv_options(x.shape[-1], **settings)
        return self.lce("Bconv2d", [self.signs(x), *constants], like.like(), **options)


def conv_options(channels, padding="valid", stride=(1, 1), dilation=(1, 1), activation="none"):
    return {
        "channels_in": channels,
        "stride_height": stride[0],
        "stride_width": stride[1],
        "dilation_height_factor": dilation[0],
        "dilation_width_factor": dilation[1],
        "padding": PADDINGS[padding][0],
        "pad_values": PADDINGS[padding][1],
        "fused_activation_function": ACTIVATIONS.index(activation),
    }


def noise(model):
    """Halves, so that many values lie right on a threshold."""
    random, inputs = np.random.default_rng(0), []
    for tensor in read(bytes(model)).graphs[0].inputs:
        values = random.integers(-8, 9, tensor.stored_shape)
        by_kind = {"f": values / 2, "b": values > 0, "i": values}
        dtype = np.dtype(tensor.dtype.numpy)
        inputs.append(by_kind[dtype.kind].astype(dtype))
    return inputs


def assert_close(found, wanted, is_exact):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if is_exact or found.dtype.name in ("int32", "bool"):
        np.testing.assert_array_equal(found, wanted)
    else:
        tolerance = 1 if found.dtype == np.int8 else 1e-5 * np.abs(wanted).max()
        np.testing.assert_allclose(found.astype(float), wanted, 0, tolerance)


def checked(larq, original, **options):
    """The result, which runs on all kernels that took the original, and agrees with it there."""
    result = tflite_post.optimize(original, explain=True, **options)
    assert result.report.check.verdict in ("identical", "within tolerance"), result.report
    before, after = (larq(model, noise(original)) for model in (original, result))
    for kernels, outputs in before.items():
        for found, wanted in zip(after[kernels], outputs, strict=True):
            assert_close(found, wanted, result.report.fidelity == "exact")
    return result


def ops(model):
    return " ".join(oracle.op_names(model))


GEOMETRIES = [
    (32, {}),
    (7, {"stride": (2, 3)}),
    (45, {"dilation": (2, 3), "count": 37}),
    (33, {"padding": "ones", "stride": (2, 1)}),
    (70, {"padding": "ones", "dilation": (3, 2), "count": 64}),
    (128, {"groups": 2, "count": 6}),
    (96, {"groups": 3, "count": 33, "padding": "ones", "stride": (3, 2)}),
    *((20, {"activation": activation}) for activation in ACTIVATIONS[1:]),
]
ZERO_PADDED = [
    (32, {"padding": "zeros"}),
    (9, {"padding": "zeros", "stride": (2, 2)}),
    (40, {"padding": "zeros", "dilation": (2, 2)}),
]


def assert_kernels_agree(larq, net, y):
    model = net.bytes(y)
    values = dict(zip(net.graph.inputs, inputs := noise(model), strict=True))
    for op in net.graph.ops:
        values[op.out] = KERNELS[op.kind](op, *(values.get(t, t.value) for t in op.operands))
    assert values[y].shape == y.shape
    for (wanted,) in larq(model, inputs).values():
        assert_close(values[y], wanted, is_exact=False)


@pytest.mark.parametrize(("channels", "settings"), GEOMETRIES + ZERO_PADDED, ids=str)
def test_convolution_kernel_agrees(larq, channels, settings):
    for like in [FLOAT] if settings.get("padding") == "zeros" else [FLOAT, INT8, PACKED]:
        net = LarqNet(channels=channels, batch=2)
        y = net.bconv(multiplier=MIXED, bias=[0.4, -2], like=like, **settings)
        assert_kernels_agree(larq, net, y)


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize("like", [FLOAT, BOOL, INT8, encoding("int8", 0.004, -7)], ids=repr)
def test_packing_kernels_agree(larq, dtype, like):
    net = LarqNet(dtype, channels=41)
    assert_kernels_agree(larq, net, net.unpacked(net.signs(net.x), 41, like))


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize(("size", "stride"), [((2, 3), (2, 1)), ((3, 1), (1, 4))])
def test_max_pool_kernel_agrees(larq, size, stride, padding):
    net = LarqNet(channels=41)
    assert_kernels_agree(larq, net, net.bpool(net.signs(net.x), size, stride, padding))


@pytest.mark.parametrize(("channels", "settings"), GEOMETRIES, ids=str)
@pytest.mark.parametrize("like", [FLOAT, INT8], ids=["float", "int8"])
def test_packs_the_output_for_multipliers_of_any_sign(larq, channels, settings, like):
    net = LarqNet(channels=channels)
    y = net.bconv(multiplier=MIXED, bias=[0.41, -0.93, 500], like=like, **settings)
    assert ops(checked(larq, net.bytes(net.signs(y)))) == ONE_CONV


@pytest.mark.parametrize(("channels", "settings"), GEOMETRIES[2::3] + ZERO_PADDED, ids=str)
def test_folds_arithmetic(larq, channels, settings):
    net = LarqNet(channels=channels)
    y = net.bconv(multiplier=MIXED, bias=0.5, **settings)
    vector = net.normal(y.shape[-1])
    y = net.div(net.sub(vector, net.mul(y, np.resize([2, 0, -1], len(vector)))), vector)
    assert ops(checked(larq, net.bytes(y))) == ONE_CONV


def constant(value):
    return Tensor.constant(np.array(value, np.float32))


def two_readers(n):
    y = n.bconv()
    return y, n.relu(y), n.signs(y), n.add(y, 1)


def two_widths(n):
    packed = n.signs(n.x)
    return n.unpacked(packed, 32), n.neg(n.unpacked(packed, 30)), n.neg(n.unpacked(packed, 31))


REWRITES = {
    "at least zero": (lambda n: n.signs(n.greater_equal(n.x, constant(0))), "LceQuantize"),
    "zero at most": (lambda n: n.signs(n.less_equal(constant(0), n.x)), "LceQuantize"),
    "at most zero": (lambda n: n.signs(n.less_equal(n.x, constant(0))), "SUB LceQuantize"),
    "threshold": (
        lambda n: n.signs(n.greater_equal(n.x, constant(np.arange(32) / 2 - 8))),
        "SUB LceQuantize",
    ),
    "two inputs": (
        lambda n: n.signs(n.less_equal(n.x, n.input("float32", (6, 1)))),
        "SUB LceQuantize",
    ),
    "zeros that widen": (
        lambda n: n.signs(n.greater_equal(n.x, constant(np.zeros((2, 1, 1, 1))))),
        "SUB LceQuantize",
    ),
    "greater": (lambda n: n.signs(n.greater(n.x, constant(0))), "GREATER LceQuantize"),
    "relu": (lambda n: n.relu(n.bconv()), ONE_CONV),
    "relu1": (lambda n: n.relu_n1_to_1(n.bconv(padding="ones")), ONE_CONV),
    "relu and minimum": (lambda n: n.minimum(n.bconv(activation="relu"), 6), ONE_CONV),
    "ignored activation": (lambda n: n.relu6(n.bconv(activation="tanh")), ONE_CONV),
    "activated add": (lambda n: n.add(n.bconv(), 3, activation="relu6"), f"{ONE_CONV} RELU6"),
    "across a transpose": (
        lambda n: n.mul(n.transpose(n.bconv(), [0, 3, 1, 2]), n.normal(5, 1, 1)),
        f"{ONE_CONV} TRANSPOSE",
    ),
    "batch norm and sign": (
        lambda n: n.signs(n.add(n.mul(n.relu(n.bconv()), MIXED), n.normal(5))),
        ONE_CONV,
    ),
    "exact tie": (lambda n: n.signs(n.sub(n.bconv(multiplier=[1, -0.5]), 2)), ONE_CONV),
    "two layers": (lambda n: n.bconv(n.bconv(count=40, bias=0.5)), f"{ONE_CONV} LceBconv2d"),
}


def built(build, **settings):
    net = LarqNet(**settings)
    outputs = build(net)
    return net.bytes(*outputs if isinstance(outputs, tuple) else [outputs], signature=True)


@pytest.mark.usefixtures("no_devices")
@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(larq, name):
    build, remaining = REWRITES[name]
    assert ops(checked(larq, built(build))) == remaining


def test_unpackings_of_different_widths_stay_apart(larq):
    assert ops(checked(larq, built(two_widths))).count("LceDequantize") == 3


REFUSALS = [
    (lambda n: n.relu(n.bconv(multiplier=2)), "would come before its multiplier and bias"),
    (lambda n: n.relu(n.bconv(bias=1)), "would come before its multiplier and bias"),
    (lambda n: n.relu(n.bconv(padding="zeros")), "with zero padding"),
    (lambda n: n.signs(n.bconv(padding="zeros")), "with zero padding"),
    (lambda n: n.minimum(n.bconv(), 4), "no fused activation has these bounds"),
    (lambda n: n.mul(n.bconv(), n.normal(5, 1)), "an axis other than the channels"),
    (lambda n: n.add(n.bconv(), n.normal(2, 1, 1, 5)), "to a larger shape"),
    (two_readers, "another reader"),
    (lambda n: (y := n.greater_equal(n.x, constant(1)), n.signs(y)), "another reader"),
    (lambda n: n.signs(n.bconv(multiplier=np.inf)), "not finite"),
    (lambda n: n.signs(n.bconv(multiplier=0.1, bias=-0.6)), "a sign depends on rounding"),
    (lambda n: n.signs(n.bconv(bias=-0.125, like=INT8)), "a sign depends on rounding"),
    (
        lambda n: n.signs(
            n.sub(n.mul(n.bconv(), [0.1, 0.3, 0.7, 0.9, 1.1]), [0.6, 0.6, 1.4, 1.8, 2.2])
        ),
        "fold_arithmetic_into_bconv: a sign depends on rounding",
    ),
]


@pytest.mark.parametrize(("build", "reason"), REFUSALS)
def test_says_why_not(larq, build, reason):
    declined = checked(larq, built(build), batch=1).report.declined
    assert reason in "\n".join(f"{rule}: {why}" for rule, _, why in declined)


def test_batch_stays_dynamic(larq):
    result = checked(larq, built(REWRITES["batch norm and sign"][0], batch=-1))
    assert ops(result) == ONE_CONV
    assert read(bytes(result)).graphs[0].outputs[0].declared.claim == (-1, 5, 5, 1)


@pytest.mark.parametrize(
    "options", [{"strip_io": True}, {"input_type": "int8", "output_type": "int8"}], ids=str
)
def test_takes_and_returns_int8(larq, options):
    original = built(lambda n: n.dequantize(n.bconv(n.quantize(n.x, "int8", 0.5), like=INT8)))
    result = tflite_post.optimize(original, **options)
    assert ops(result) == ONE_CONV
    (x,) = noise(original)
    (stored,) = larq(result, [np.int8(2 * x)])["default"]
    assert stored.dtype == np.int8
    np.testing.assert_array_equal((stored - 3.0) / 4, larq(original, [x])["default"][0])


def test_takes_and_returns_floats(larq):
    original = built(lambda n: n.bconv(like=INT8), dtype="int8")
    result = tflite_post.optimize(original, input_type="float32", output_type="float32")
    (x,) = noise(original)
    (real,) = larq(result, [np.float32((x - 1) * 0.05)])["default"]
    np.testing.assert_array_equal(real, (larq(original, [x])["default"][0] - 3.0) / 4)


@pytest.mark.parametrize("like", [FLOAT, BOOL, INT8], ids=repr)
@pytest.mark.parametrize("batch", [1, -1])
def test_strips_the_unpacking(larq, like, batch):
    def build(n):
        y = n.unpacked(n.bconv(count=37, like=PACKED), 37, like)
        return n.dequantize(y) if like is INT8 else y

    original = built(build, batch=batch)
    result = tflite_post.optimize(original, strip_lce_dequantize=True)
    assert (ops(result), result.report.check.verdict) == (ONE_CONV, "identical")
    (signs,), (words,) = (larq(model, noise(original))["default"] for model in (original, result))
    channel = np.arange(37)
    np.testing.assert_array_equal(words[..., channel // 32] >> channel % 32 & 1, signs <= 0)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: n.bconv(), "found no output"),
        (lambda n: (y := n.unpacked(n.signs(n.x), 32), n.neg(y)), "another op reads"),
        (lambda n: (y := n.signs(n.x), n.unpacked(y, 32)), "another output"),
    ],
)
def test_says_why_an_output_stays_unpacked(build, reason):
    with pytest.raises(RequestError, match=reason):
        tflite_post.optimize(built(build), strip_lce_dequantize=True)


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff" * 9,
        {"channels_in": 0},
        {"channels_in": 64},
        {"channels_in": -32},
        {"stride_width": 0},
        {"dilation_width_factor": 0},
        {"padding": 7},
    ],
    ids=str,
)
def test_leaves_a_damaged_convolution_alone(damage):
    net = LarqNet()
    conv = net.bconv().producer
    y = net.signs(net.add(conv.out, 1))
    if isinstance(damage, dict):
        damage = bytes(flexbuffers.Dumps(conv_options(32) | damage))
    conv.extras = conv.extras._replace(custom_options=Buffer(damage))
    original = net.bytes(y)
    assert analyze(read(original))
    assert ops(tflite_post.optimize(original)) == ops(original)


def test_cases_agree_with_their_originals(larq, samples):
    paths = sorted(samples.glob("cases/larq/*.tflite"))
    assert paths
    for path in paths:
        checked(larq, path.read_bytes())
