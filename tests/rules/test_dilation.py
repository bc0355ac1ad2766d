"""Dilated convolutions that are spelled with batches."""

import tflite_post
from tests.nets import Net, pinned_inputs
from tests.rules.examples import INT32, Move, opaque, shared, table
from tflite_post.ir import Quant

FULL, NONE = [[2, 2]] * 2, [[0, 0]] * 2


def spelled(n, x, conv=Net.conv, pads=FULL, crops=NONE, blocks=(2, 2), back=None):
    y = conv(n, n.space_to_batch_nd(x, blocks, pads))
    return n.batch_to_space_nd(y, back or blocks, crops)


def conv_1d(n, x):
    return n.squeeze(n.conv(n.expand_dims(x, -3), kernel=(1, 3)), squeeze_dims=(-3,))


def depthwise_1d(n, x):
    y = n.depthwise(n.expand_dims(x, 2), (3, 1), "valid")
    return n.squeeze(y, squeeze_dims=(2,))


def computed(n, x, pads=(2, 2), crops_rest=True):
    """As TensorFlow spells it for a dynamic length."""
    length = n.strided_slice(n.shape(x, like=INT32, out_type=2), [1], [2], [1])
    rest = n.floor_mod(length, [2])

    def pair(before, after):
        return n.reshape(n.concatenation([before], after, axis=0), [1, 2])

    crops = pair(0, rest if crops_rest else n.mul(rest, rest))
    return spelled(n, x, conv_1d, pair(pads[0], n.add(rest, [pads[1]])), crops, [2])


def conv_with(**options):
    return lambda n, x: n.conv(x, **options)


def causal(n, x):
    return spelled(n, n.pad(x, [[0, 0], [4, 0], [0, 0]]), conv_1d, [[0, 1]], [[0, 1]], [2])


@table(
    same=Move(spelled, "CONV_2D", (-1, 6, 6, 4)),
    valid=Move(lambda n, x: spelled(n, x, pads=NONE), "CONV_2D"),
    cropped=Move(
        lambda n, x: spelled(n, x, pads=[[2, 3], [3, 3]], crops=[[0, 1], [0, 0]], blocks=(2, 3)),
        "CONV_2D",
        (1, 5, 6, 4),
    ),
    uneven=Move(lambda n, x: spelled(n, x, pads=[[3, 1]] * 2, crops=[[1, 0]] * 2), "PAD CONV_2D"),
    int8=Move(spelled, "CONV_2D", dtype="int8"),
    float16=Move(
        lambda n, x: spelled(n, x, conv_with(weights="float16")), "DEQUANTIZE DEQUANTIZE CONV_2D"
    ),
    depthwise=Move(
        lambda n, x: spelled(n, x, lambda n, y: n.depthwise(y, 3, "valid", 2)),
        "DEPTHWISE_CONV_2D",
        target="litert",
    ),
    with_bias=Move(lambda n, x: n.relu(n.add(spelled(n, x), n.normal(4))), "CONV_2D"),
    conv_1d=Move(
        lambda n, x: spelled(n, x, conv_1d, FULL[:1], NONE[:1], [2]),
        "RESHAPE CONV_2D RESHAPE",
        (-1, 8, 4),
    ),
    depthwise_1d=Move(
        lambda n, x: spelled(n, x, depthwise_1d, FULL[:1], NONE[:1], [2]),
        "RESHAPE DEPTHWISE_CONV_2D RESHAPE",
        (1, 8, 4),
        target="litert",
    ),
    causal=Move(causal, "PAD RESHAPE CONV_2D RESHAPE", (1, 7, 4)),
    dynamic_length=Move(computed, "RESHAPE CONV_2D RESHAPE", (1, -1, 4)),
    dynamic_length_and_batch=Move(computed, "EXPAND_DIMS CONV_2D SQUEEZE", (-1, -1, 4)),
    no_conv=Move(
        lambda n, x: spelled(n, x, Net.pool), "SPACE_TO_BATCH_ND MAX_POOL_2D BATCH_TO_SPACE_ND"
    ),
    no_start=Move(
        lambda n, x: n.batch_to_space_nd(n.conv(x), [2, 2], NONE),
        "CONV_2D BATCH_TO_SPACE_ND",
        (4, 4, 4, 4),
    ),
)
def test_leaves(example):
    example.assert_leaves_its_ops()


def exposed(n, x):
    y = spelled(n, x)
    return y, y.producer.input(0)


def folding(n, x):
    return n.reshape(n.conv(n.reshape(x, [2, 2, 3, 4]), kernel=1), [2, 6, 4])


def trading(n, x):
    sizes = n.concatenation(opaque(n, [14]), [1], opaque(n, [6]), [4], axis=0)
    return n.squeeze(n.conv(n.reshape(x, sizes), kernel=(1, 3)), squeeze_dims=(1,))


def refused(build, reason, *rest, **options):
    return Move(build, f"fuse_dilation: {reason}", *rest, **options)


ITSELF = "the convolution pads, strides or dilates by itself"


@table(
    shared=Move(exposed, shared("fuse_dilation")),
    computed_blocks=refused(
        lambda n, x: spelled(n, x, blocks=opaque(n, [2, 2])), "its blocks are computed"
    ),
    other_blocks=refused(
        lambda n, x: spelled(n, x, back=(4, 1)), "the two ends have different blocks"
    ),
    pads=refused(lambda n, x: spelled(n, x, conv_with(padding="same")), ITSELF),
    strides=refused(lambda n, x: spelled(n, x, conv_with(stride=2)), ITSELF),
    dilates=refused(lambda n, x: spelled(n, x, conv_with(dilation_w_factor=2)), ITSELF),
    hybrid=refused(
        lambda n, x: spelled(n, x, conv_with(weights="int8")),
        "its kernel quantizes each batch at a scale of its own",
    ),
    folding=refused(
        lambda n, x: spelled(n, x, folding, FULL[:1], NONE[:1], [2]),
        "the reshapes around it do more than add an axis",
        (1, 8, 4),
    ),
    crops=refused(
        lambda n, x: spelled(n, x, pads=NONE, crops=[[1, 0]] * 2), "it crops more than it pads"
    ),
    unknown=refused(
        lambda n, x: computed(n, x, crops_rest=False),
        "the padding that remains after cropping depends on the input",
        (1, -1, 4),
    ),
)
def test_declines(example):
    example.assert_gives_its_reason()


def reasons(net, y):
    """For a model that does not run on every input, or in every runtime."""
    report = tflite_post.optimize(
        net.bytes(y), no_validate=True, explain=True, **pinned_inputs(net)
    ).report
    return [reason for _, _, reason in report.declined]


def test_declines_where_a_reshape_may_trade_dynamic_sizes():
    net = Net(shape=(-1, -1, 4))
    y = spelled(net, net.x, trading, [[2, 3]], NONE[:1], [2])
    assert "the reshapes around it do more than add an axis" in reasons(net, y)


def test_declines_where_the_quantization_changes():
    net = Net("int8")
    y = spelled(net, net.x)
    y.quant = Quant.of(0.3, 1)
    assert "the quantization changes on the way" in reasons(net, y)
