import numpy as np
import pytest

import tflite_post
from tests.nets import Net, encoding
from tests.rules.examples import PER_CHANNEL, POSITIVE, Example, half, shared, table
from tflite_post.ir import Quant, Tensor

FC = "FULLY_CONNECTED"
WIDE = np.full((2, 1, 1, 1), 2)
LINEAR = {
    "conv": ("CONV_2D", lambda n, x: n.conv(x)),
    "grouped": ("CONV_2D", lambda n, x: n.conv(x, groups=2)),
    "depthwise": ("DEPTHWISE_CONV_2D", lambda n, x: n.depthwise(x, padding="valid", multiplier=2)),
    "conv3d": ("CONV_3D", lambda n, x: n.conv3d(x)),
    "fc": (FC, lambda n, x: n.fc(x)),
    "fc_without_bias": (FC, lambda n, x: n.fc(x, bias=False)),
}


def batch_norm(n, x):
    return n.sub(n.normal(x.shape[-1]), n.mul(n.normal(x.shape[-1]), x))


def roomy(x, factor):
    return encoding(x.dtype.label, factor * x.quant.scale, x.quant.zero_point)


def packed(n, zero_points, scales=0.01, axis=0):
    stored = n.random.integers(-100, 100, (4, 3, 3, 4)).astype(np.int8)
    return n.dequantize(Tensor.constant(stored, Quant.of(scales, zero_points, axis)))


@pytest.mark.parametrize("name", LINEAR)
def test_batch_norm_folds_from_both_sides(name):
    kind, linear = LINEAR[name]
    shape = (-1, 3, 3, 3, 4) if name == "conv3d" else (-1, 6, 6, 4)
    Example(
        lambda n, x: batch_norm(n, linear(n, batch_norm(n, x))), kind, shape=shape
    ).assert_leaves_its_ops()


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", ["conv", "depthwise", "fc_without_bias"])
def test_quantized_arithmetic_folds_only_if_lossy(name, dtype, lossy):
    kind, linear = LINEAR[name]

    def build(n, x):
        y = linear(n, n.mul(x, 0.5, like=roomy(x, 0.5)))
        return n.add(n.mul(y, -2, like=roomy(y, 2)), 0.5)

    Example(
        build, kind if lossy else f"MUL {kind} MUL ADD", dtype, lossy=lossy
    ).assert_leaves_its_ops()


@table(
    deconv=Example(lambda n, x: batch_norm(n, n.deconv(n.mul(x, PER_CHANNEL))), "TRANSPOSE_CONV"),
    deconv_gains_bias=Example(
        lambda n, x: n.add(n.deconv(x, bias=False), 1), "TRANSPOSE_CONV", target="litert"
    ),
    neg_and_div=Example(
        lambda n, x: n.div(n.neg(n.conv(x)), PER_CHANNEL, activation="relu"), "CONV_2D"
    ),
    past_relu=Example(lambda n, x: n.mul(n.conv(x, activation="relu"), POSITIVE), "CONV_2D"),
    tiled_constant=Example(
        lambda n, x: n.add(n.conv(x), np.tile(POSITIVE, (1, 4, 4, 1))), "CONV_2D"
    ),
    float16_constant=Example(lambda n, x: n.mul(n.conv(x), half(n, POSITIVE)), "CONV_2D"),
    channels_first=Example(
        lambda n, x: n.mul(n.transpose(n.conv(x), [0, 3, 1, 2]), n.normal(4, 1, 1)),
        "CONV_2D TRANSPOSE",
    ),
    reshaped=Example(
        lambda n, x: n.add(n.reshape(n.conv(x), [1, 8, 8]), POSITIVE * 2), "CONV_2D RESHAPE"
    ),
    flattened=Example(lambda n, x: n.fc(n.reshape(batch_norm(n, x), [1, 144])), f"RESHAPE {FC}"),
    dynamic_channels=Example(
        lambda n, x: n.op(
            "CONV_2D",
            n.mul(x, np.full((6, 1), 3)),
            n.normal(4, 1, 1, 1),
            n.normal(4),
            stride_h=1,
            stride_w=1,
        ),
        "CONV_2D",
        shape=(1, 6, 6, -1),
    ),
    empty_matrix=Example(lambda n, x: n.batch_matmul(x, n.normal(4, 0)), "BATCH_MATMUL"),
    float16_bias=Example(lambda n, x: n.add(n.conv(x, weights="float16"), 1), "DEQUANTIZE CONV_2D"),
    float16_scale=Example(
        lambda n, x: n.mul(n.conv(x, weights="float16"), 3), "DEQUANTIZE CONV_2D", lossy=True
    ),
    float16_needs_lossy=Example(
        lambda n, x: n.mul(n.conv(x, weights="float16"), 3), "DEQUANTIZE DEQUANTIZE CONV_2D MUL"
    ),
    dynamic_range=Example(
        lambda n, x: batch_norm(n, n.conv(n.mul(x, 2), weights="int8")), "CONV_2D", lossy=True
    ),
    dynamic_range_needs_lossy=Example(
        lambda n, x: n.mul(n.conv(x, weights="int8"), 3), "CONV_2D MUL"
    ),
    asymmetric=Example(
        lambda n, x: n.neg(n.conv(x, weights=packed(n, 9))), "DEQUANTIZE CONV_2D", lossy=True
    ),
    across_sum=Example(
        lambda n, x: n.add(n.sub(x, n.conv(x, kernel=1)), POSITIVE, activation="relu"),
        "CONV_2D SUB",
    ),
    not_across_clamped_sum=Example(
        lambda n, x: n.add(n.add(x, n.conv(x, kernel=1), activation="relu"), 1), "CONV_2D ADD ADD"
    ),
    not_across_wider_sum=Example(
        lambda n, x: n.add(n.add(x, n.conv(x, 1, 1)), POSITIVE), "CONV_2D ADD ADD"
    ),
    matmul=Example(lambda n, x: n.add(n.batch_matmul(x, n.normal(1, 4, 5)), 1), FC),
    transposed_matmul=Example(
        lambda n, x: n.batch_matmul(x, half(n, n.normal(5, 4)), adj_y=True),
        f"DEQUANTIZE {FC}",
        shape=(-1, 4),
        lossy=True,
        devices=False,
    ),
    widening_matmul=Example(
        lambda n, x: n.batch_matmul(
            x, n.constant(n.normal(4, 5), x), like=encoding("int32", 0.001)
        ),
        "BATCH_MATMUL",
        "int8",
        quant=(0.05, 0),
    ),
    computed_matmul=Example(lambda n, x: n.batch_matmul(x, x, adj_y=True), "BATCH_MATMUL"),
)
def test_arithmetic_goes_into_the_weights(example):
    example.assert_leaves_its_ops()


def after(build, reason, *input):
    return Example(build, f"fold_scale_into_conv: {reason}", *input, lossy=True)


def before(build, reason, *input):
    return Example(build, f"fold_scale_into_next_conv: {reason}", *input, lossy=True)


ACROSS = "the constant varies along an axis other than the channels"
PADS = "the convolution pads with zeros, which the shift would not reach"
WIDENS = "the constant broadcasts the result to a larger shape"


@table(
    conv_shared=Example(lambda n, x: (y := n.conv(x), n.mul(y, 2)), shared("fold_scale_into_conv")),
    scale_shared=Example(
        lambda n, x: (y := n.mul(x, 2), n.conv(y)), shared("fold_scale_into_next_conv")
    ),
    sum_shared=Example(
        lambda n, x: (y := n.add(x, n.conv(x, kernel=1)), n.add(y, 1)),
        shared("fold_bias_across_sum"),
    ),
    widens=after(lambda n, x: n.mul(n.conv(x), WIDE), WIDENS),
    per_column=after(lambda n, x: n.mul(n.conv(x), n.normal(4, 1)), ACROSS),
    per_row_of_dynamic=after(
        lambda n, x: n.mul(n.reshape(n.conv(x), [4, -1]), n.normal(4, 1)),
        ACROSS,
        "float32",
        (-1, 6, 6, 4),
    ),
    past_dynamic=after(
        lambda n, x: n.mul(n.reshape(n.conv(x), [-1, 128]), n.normal(128)),
        ACROSS,
        "float32",
        (-1, 6, 6, 4),
    ),
    sign_past_relu=after(
        lambda n, x: n.neg(n.conv(x, activation="relu")), "it does not commute with the op's RELU"
    ),
    past_relu6=after(
        lambda n, x: n.mul(n.conv(x, activation="relu6"), 2),
        "it does not commute with the op's RELU6",
    ),
    computed_weights=after(
        lambda n, x: n.mul(n.conv(x, weights=n.input(shape=(4, 3, 3, 4))), 2),
        "its weights are computed, sparse or bit-packed",
    ),
    computed_bias=Example(
        lambda n, x: n.add(n.fully_connected(x, n.normal(5, 4), n.input(shape=(5,))), 1),
        "fold_bias_into_fc: its bias is computed",
    ),
    computed_int_bias=Example(
        lambda n, x: n.add(
            n.fully_connected(x, n.constant(n.normal(5, 4), x), n.input("int32", (5,), (1e-3, 0))),
            1,
        ),
        "fold_bias_into_fc: its bias is computed",
        "int8",
    ),
    uneven=after(
        lambda n, x: n.mul(n.conv(x, weights=packed(n, 0)), [1, 1, 1, 0.01]),
        "some weights would lose too much precision",
    ),
    zero_points=after(
        lambda n, x: n.neg(n.conv(x, weights=packed(n, [1, 2, 3, 4], [0.01] * 4))),
        "its weights have a zero point for each channel",
    ),
    magnified_by_stages=Example(
        lambda n, x: n.mul(n.mul(n.conv(x), 3), 6),
        "fold_scale_into_conv: the result would move by too many steps",
        "int8",
    ),
    huge_bias=Example(
        lambda n, x: n.add(n.conv(x), 1e6, like=encoding("int8", 1e4)),
        "fold_bias_into_conv: the bias would overflow",
        "int8",
    ),
    bias_type=Example(
        lambda n, x: n.add(n.fc(x, bias=False, quantized_bias_type=2), 1),
        "fold_bias_into_fc: the type of its bias is open",
        "int16",
    ),
    activation=before(
        lambda n, x: n.conv(n.mul(x, 2, activation="relu")), "an activation comes in between"
    ),
    widens_input=before(lambda n, x: n.conv(n.mul(x, WIDE)), WIDENS),
    padding=Example(
        lambda n, x: n.conv(n.add(x, 1), padding="same"), f"fold_bias_into_next_conv: {PADS}"
    ),
    spread=before(
        lambda n, x: n.conv(n.mul(x, [1, 1, 1, 9]), weights="int8"),
        "the kernel would quantize its input more coarsely",
    ),
    saturates=before(lambda n, x: n.conv(n.mul(x, 2)), "the arithmetic can saturate", "int8"),
    coarse=before(
        lambda n, x: n.conv(n.mul(x, 0.5), like=encoding("int8", 0.001)),
        "the result would move by too many steps",
        "int8",
    ),
    matrices=Example(
        lambda n, x: n.batch_matmul(x, n.normal(6, 4, 5)),
        "matmul_to_fc: it has several matrices, or transposes its input",
    ),
    int16_matrix=Example(
        lambda n, x: n.batch_matmul(x, n.constant(n.normal(4, 5), x)),
        "matmul_to_fc: FULLY_CONNECTED takes no such weights",
        "int16",
    ),
)
def test_says_why_nothing_folds(example):
    example.assert_gives_its_reason()


def test_leaves_integer_weights_that_have_no_scale():
    net = Net("int8")
    y = net.op("FULLY_CONNECTED", net.x, np.ones((5, 4), np.int8), np.ones(5, np.int32))
    report = tflite_post.optimize(net.bytes(net.add(y, 1)), explain=True, no_validate=True).report
    assert "its input or weights have no scale" in [reason for *_, reason in report.declined]
