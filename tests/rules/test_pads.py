"""Explicit padding."""

import numpy as np

from tests.rules.examples import Move, opaque, shared, table


def around(before, after):
    return [[0, 0], [before, after], [before, after], [0, 0]]


ONE = around(1, 1)
DYNAMIC = (-1, -1, -1, 4)


def conv_1d(n, x, amounts=(1, 1), fill=0):
    padded = n.padv2(x, [[0, 0], amounts, [0, 0]], np.float32(fill))
    return n.conv(n.expand_dims(padded, -3), kernel=(1, 3)), padded


@table(
    batch=Move(
        lambda n, x: n.conv(n.pad(x, [[1, 0], [1, 1], [1, 1], [0, 0]])),
        "PAD CONV_2D",
        (-1, 6, 6, 4),
    ),
    pads=Move(lambda n, x: n.pad(n.pad(x, np.array(ONE, np.int64)), around(0, 2)), "PAD", DYNAMIC),
    fills=Move(lambda n, x: n.padv2(n.padv2(x, ONE, np.float32(2)), ONE, np.float32(2)), "PADV2"),
    conv=Move(lambda n, x: n.conv(n.pad(x, ONE)), "CONV_2D", DYNAMIC),
    int8=Move(lambda n, x: n.conv(n.pad(x, ONE)), "CONV_2D", dtype="int8"),
    uint8=Move(
        lambda n, x: n.depthwise(n.pad(x, ONE), padding="valid"), "DEPTHWISE_CONV_2D", dtype="uint8"
    ),
    hybrid=Move(lambda n, x: n.conv(n.pad(x, ONE), weights="int8"), "CONV_2D"),
    stride=Move(lambda n, x: n.conv(n.pad(x, around(0, 1)), stride=2), "CONV_2D"),
    unused_cells=Move(lambda n, x: n.conv(n.pad(x, around(0, 2)), stride=2), "CONV_2D"),
    dilated=Move(
        lambda n, x: n.conv(n.pad(x, around(2, 2)), dilation_h_factor=2, dilation_w_factor=2),
        "CONV_2D",
    ),
    conv_3d=Move(
        lambda n, x: n.conv3d(n.pad(x, [[0, 0], *[[0, 1]] * 3, [0, 0]])),
        "CONV_3D",
        (1, 3, 4, 5, 2),
        target="litert",
    ),
    conv_1d=Move(lambda n, x: conv_1d(n, x)[0], "EXPAND_DIMS CONV_2D", (-1, -1, 4)),
    conv_1d_by_reshape=Move(
        lambda n, x: n.conv(n.reshape(n.pad(x, [[1, 1], [0, 0]]), [1, 8, 1, 4]), kernel=(3, 1)),
        "RESHAPE CONV_2D",
        (6, 4),
    ),
    folded_axis=Move(
        lambda n, x: n.conv(n.reshape(n.pad(x, [[5, 5], [0, 0]]), [1, 4, 4, 4])),
        "PAD RESHAPE CONV_2D",
        (6, 4),
    ),
    two_readers=Move(lambda n, x: (n.conv(y := n.pad(x, ONE)), n.conv(y)), "CONV_2D CONV_2D"),
    transposed=Move(lambda n, x: n.deconv(n.pad(x, ONE)), "PAD TRANSPOSE_CONV"),
    max_pool=Move(lambda n, x: n.pool(n.pad(n.abs(x), ONE), size=3), "ABS MAX_POOL_2D"),
    max_pool_int8=Move(
        lambda n, x: n.pool(n.pad(n.conv(x, activation="relu"), ONE), size=3),
        "CONV_2D MAX_POOL_2D",
        dtype="int8",
    ),
    average_pool=Move(lambda n, x: n.pool(n.pad(x, ONE), "average", 3), "PAD AVERAGE_POOL_2D"),
    computed=Move(lambda n, x: n.pad(n.pad(x, opaque(n, ONE)), ONE), "LESS CAST ADD PAD PAD"),
    mirror=Move(lambda n, x: n.conv(n.mirror_pad(x, ONE)), "MIRROR_PAD CONV_2D"),
)
def test_leaves(example):
    example.assert_leaves_its_ops()


@table(
    fills=Move(
        lambda n, x: n.pad(n.padv2(x, ONE, np.float32(2)), ONE),
        "merge_pads: they fill with different values",
    ),
    shared=Move(lambda n, x: (y := n.pad(x, ONE), n.pad(y, ONE)), shared("merge_pads")),
    fill=Move(
        lambda n, x: n.conv(n.padv2(x, ONE, n.input(shape=()))),
        "pad_into_conv: it does not fill with zeros",
    ),
    same=Move(
        lambda n, x: n.conv(n.pad(x, ONE), padding="same"), "pad_into_conv: the op already pads"
    ),
    channels=Move(
        lambda n, x: n.conv(n.pad(x, [*ONE[:3], [0, 1]])),
        "pad_into_conv: it pads the batch or the channels",
    ),
    dynamic=Move(
        lambda n, x: n.conv(n.pad(x, ONE), stride=2),
        "pad_into_conv: with a stride, SAME depends on a size that is dynamic",
        DYNAMIC,
    ),
    split=Move(
        lambda n, x: n.conv(n.pad(x, ONE), stride=2),
        "pad_into_conv: SAME would pad by other amounts",
    ),
    too_few=Move(
        lambda n, x: n.conv(n.pad(x, around(1, 0))),
        "pad_into_conv: SAME would pad by other amounts",
        DYNAMIC,
    ),
    causal=Move(
        lambda n, x: conv_1d(n, x, (2, 0))[0],
        "pad_into_conv_1d: SAME would pad by other amounts",
        (1, 6, 4),
    ),
    fill_1d=Move(
        lambda n, x: conv_1d(n, x, fill=1)[0],
        "pad_into_conv_1d: it does not fill with zeros",
        (1, 6, 4),
    ),
    shared_1d=Move(conv_1d, shared("pad_into_conv_1d"), (1, 6, 4)),
    negative=Move(
        lambda n, x: n.pool(n.pad(x, ONE), size=3),
        "pad_into_max_pool: the padding could be the largest value in a window",
    ),
)
def test_declines(example):
    example.assert_gives_its_reason()
