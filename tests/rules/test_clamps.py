from functools import reduce

import numpy as np

from tests.nets import encoding
from tests.rules.examples import PER_CHANNEL, POSITIVE, Example, half, shared, table
from tflite_post.ir import DType, Quant, Tensor

NO_NAME = "fuse_activation: no fused activation has these bounds"
PER_AXIS = Tensor(DType.INT8, None, Quant.of(np.array(POSITIVE), 0, 3))
OTHER = encoding("int8", 0.04, -128)


def clip(n, x, low, high):
    return n.minimum(n.maximum(x, low), high)


def joined(n, *parts):
    return n.concatenation(*parts, axis=3)


@table(
    conv=Example(lambda n, x: n.relu(n.conv(x)), "CONV_2D"),
    dynamic_batch=Example(
        lambda n, x: n.relu6(n.depthwise(x)), "DEPTHWISE_CONV_2D", shape=(-1, 6, 6, 4)
    ),
    conv3d=Example(lambda n, x: n.relu(n.conv3d(x)), "CONV_3D", shape=(1, 3, 3, 3, 2)),
    deconv=Example(lambda n, x: n.relu(n.deconv(x)), "TRANSPOSE_CONV", target="micro"),
    dynamic_range=Example(lambda n, x: n.relu(n.conv(x, weights="int8")), "CONV_2D"),
    **{
        t: Example(lambda n, x: clip(n, n.conv(x), -1, 1), "CONV_2D", t, target="litert")
        for t in ("float32", "int8", "uint8", "int16")
    },
    ignored_by_release_2_1=Example(lambda n, x: n.relu(n.conv(x)), "CONV_2D RELU", "int8"),
    bound_first=Example(lambda n, x: n.maximum(np.zeros(4), n.add(x, x)), "ADD"),
    float16_bound=Example(lambda n, x: n.maximum(n.fc(x), half(n, 0)), "FULLY_CONNECTED"),
    tightens=Example(lambda n, x: n.minimum(n.conv(x, activation="relu"), 6), "CONV_2D"),
    across_transpose=Example(
        lambda n, x: n.relu(n.transpose(n.conv(x), [0, 3, 1, 2])), "CONV_2D TRANSPOSE"
    ),
    past_other_clamp=Example(lambda n, x: n.relu(n.minimum(n.conv(x), 2)), "CONV_2D MINIMUM"),
    before_pool=Example(lambda n, x: n.pool(n.relu(x)), "MAX_POOL_2D"),
    before_subtraction=Example(lambda n, x: n.sub(1, n.minimum(x, 1)), "SUB"),
    before_factors=Example(lambda n, x: n.mul(n.relu(x), POSITIVE), "MUL"),
    before_divisors=Example(lambda n, x: n.div(n.relu(x), POSITIVE), "DIV"),
    not_before_mixed_signs=Example(lambda n, x: n.mul(n.relu(x), PER_CHANNEL), "RELU MUL"),
    not_before_uneven_shift=Example(lambda n, x: n.add(n.relu(x), POSITIVE), "RELU ADD"),
    not_before_inexact_division=Example(
        lambda n, x: n.div(clip(n, x, -3, 3), 3), "MAXIMUM MINIMUM DIV"
    ),
    not_before_neg=Example(lambda n, x: n.neg(n.minimum(x, 0)), "MINIMUM NEG"),
    concatenation=Example(
        lambda n, x: n.relu(joined(n, n.conv(x, kernel=1), n.abs(x))), "ABS CONV_2D CONCATENATION"
    ),
    concatenated_input=Example(
        lambda n, x: n.relu(joined(n, n.abs(x), x)), "ABS CONCATENATION RELU"
    ),
    relu6=Example(lambda n, x: clip(n, x, 0, 6), "RELU6"),
    int8_relu6=Example(lambda n, x: clip(n, x, 0, 6), "RELU6", "int8"),
    relu1=Example(lambda n, x: clip(n, x, 0, 1), "RELU_0_TO_1", target="litert"),
    int16_has_no_relu1=Example(
        lambda n, x: clip(n, x, -1, 1), "MAXIMUM MINIMUM", "int16", target="litert"
    ),
    int32_has_no_relu=Example(lambda n, x: clip(n, x, 0, 6), "MAXIMUM MINIMUM", "int32"),
    long_chain=Example(
        lambda n, x: reduce(lambda y, k: clip(n, y, -k, k), range(14, 1, -1), x), "MAXIMUM MINIMUM"
    ),
    disjoint=Example(lambda n, x: n.relu(n.minimum(n.conv(x), -2)), "CONV_2D MINIMUM RELU"),
    per_channel_bound=Example(lambda n, x: n.maximum(n.conv(x), PER_CHANNEL), "CONV_2D MAXIMUM"),
    widening_bound=Example(
        lambda n, x: n.maximum(n.conv(x), np.zeros((2, 1, 1, 1))), "CONV_2D MAXIMUM"
    ),
    after_logistic=Example(lambda n, x: n.relu6(n.logistic(x)), "LOGISTIC"),
    after_dequantize=Example(
        lambda n, x: n.relu(n.dequantize(x)), "DEQUANTIZE", "int8", quant=(0.1, -128)
    ),
    after_mean=Example(lambda n, x: n.relu(n.mean(n.abs(x), [1, 2])), "ABS MEAN"),
    after_signed_mean=Example(lambda n, x: n.relu(n.mean(x, [1, 2])), "MEAN RELU"),
    after_rescaling_join=Example(
        lambda n, x: n.relu(joined(n, n.relu(x), n.input("uint8", quant=(0.1, 129)))),
        "RELU CONCATENATION RELU",
        "uint8",
    ),
    per_channel_scales=Example(
        lambda n, x: n.relu(n.op("QUANTIZE", x, like=PER_AXIS)), "QUANTIZE RELU"
    ),
    computed_bound=Example(lambda n, x: n.maximum(n.conv(x, kernel=1), x), "CONV_2D MAXIMUM"),
    bound_of_higher_rank=Example(
        lambda n, x: n.maximum(x, np.zeros((1, 1))), "MAXIMUM", shape=(4,)
    ),
    after_cast=Example(
        lambda n, x: clip(n, n.cast(x, "int32"), 0, 255), "CAST", "uint8", quant=None
    ),
    after_argmax=Example(
        lambda n, x: n.maximum(n.arg_max(x, 3, like=encoding("int32"), output_type=2), 0), "ARG_MAX"
    ),
)
def test_clamps_fuse_merge_or_go(example):
    example.assert_leaves_its_ops()


@table(
    output=Example(lambda n, x: (y := n.conv(x), n.relu(y)), shared("fuse_activation")),
    odd_bound=Example(lambda n, x: n.minimum(n.conv(x), 2), NO_NAME),
    zero_to_one=Example(lambda n, x: n.relu(n.conv(x, activation="relu_n1_to_1")), NO_NAME),
    tanh=Example(
        lambda n, x: n.relu(n.conv(x, activation="tanh")),
        "fuse_activation: the op already has an activation that is no clamp",
    ),
    int32=Example(
        lambda n, x: n.maximum(n.add(x, x), 0),
        "fuse_activation: not every runtime clamps this type in the kernel",
        "int32",
    ),
    requantizes=Example(
        lambda n, x: n.relu(n.conv(x), like=OTHER),
        "fuse_activation: the activation also requantizes; --lossy allows it",
        "int8",
    ),
    pool_shared=Example(
        lambda n, x: (y := n.relu(x), n.pool(y)), shared("fuse_activation_before_pool")
    ),
    pool_rescales=Example(
        lambda n, x: n.max_pool_2d(
            n.relu(x), like=OTHER, filter_height=2, filter_width=2, stride_h=1, stride_w=1
        ),
        "fuse_activation_before_pool: the pool changes the quantization",
        "int8",
    ),
    factor_shared=Example(
        lambda n, x: (y := n.relu(x), n.mul(y, 2)), shared("fuse_activation_before_arithmetic")
    ),
    part_shared=Example(
        lambda n, x: (y := n.conv(x), n.relu(joined(n, y, n.conv(x)))),
        shared("fuse_activation_across_concatenation"),
    ),
)
def test_says_why_a_clamp_stays(example):
    example.assert_gives_its_reason()


def test_keeps_a_clamp_that_dequantize_passes_by_its_last_bit():
    scale, zero_point = next(
        (scale, zero)
        for zero in range(-127, 100)
        for scale in [np.float32(6 / (127 - zero))]
        if scale * np.float32(127 - zero) <= 6 < scale * np.float32(127) - scale * np.float32(zero)
    )
    highest = [np.full((1, 6, 6, 4), 127, np.int8)]
    Example(
        lambda n, x: n.minimum(n.dequantize(x), 6),
        "DEQUANTIZE MINIMUM",
        "int8",
        quant=(scale, zero_point),
        inputs=highest,
    ).assert_leaves_its_ops()
