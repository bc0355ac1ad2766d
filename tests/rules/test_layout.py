"""Transposes move through whole regions of ops."""

import numpy as np
import pytest

from tests import oracle
from tests.nets import encoding
from tests.rules.examples import BOOL, INT32, Move, table
from tflite_post.ir import Quant, Tensor

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]
PADS = [[0, 0], [0, 0], [1, 0], [0, 2]]


def channels_last(n, x, op, **options):
    return n.transpose(op(n.transpose(x, LAST), **options), FIRST)


def network(n, x, weights):
    """Channels come first everywhere, except inside the ops that cannot do that."""

    def conv(y, op=n.conv, **options):
        return channels_last(n, y, op, weights=weights, **{"padding": "same", **options})

    def slopes():
        if weights != "float16":
            return n.normal(4, 1, 1)
        return n.dequantize(Tensor.constant(n.normal(4, 1, 1).astype(np.float16)))

    gate_type = encoding("int8", 1 / 256, -128) if x.is_quantized else x
    y = n.prelu(conv(n.transpose(x, FIRST)), slopes())
    y = n.relu(n.add(y, conv(n.leaky_relu(conv(y, n.depthwise), alpha=0.1))))
    squeezed = n.mean(y, [2, 3], keep_dims=True)
    gate = n.logistic(conv(n.relu(conv(squeezed, kernel=1)), kernel=1), like=gate_type)
    y = n.prelu(n.add(n.mul(y, gate), y), slopes())
    small = conv(n.pad(channels_last(n, y, n.pool, stride=2), PADS), like=y)
    large = channels_last(n, small, lambda z: n.resize_nearest_neighbor(z, [6, 6]))
    return n.transpose(conv(n.concatenation(y, large, axis=1)), LAST)


@pytest.mark.parametrize("batch", [1, -1])
@pytest.mark.parametrize(
    ("dtype", "weights"), [("float32", None), ("float32", "float16"), ("int8", None)]
)
def test_a_network_ends_with_no_transposes(dtype, weights, batch):
    # An int8 MEAN has a kernel of its own, which rounds differently, for channels that come last.
    example = Move(
        lambda n, x: network(n, x, weights), "", (batch, 6, 6, 4), dtype, lossy=dtype == "int8"
    )
    assert not {"TRANSPOSE", "RESHAPE"} & set(oracle.op_names(example.optimized()))


def between(build, expected, shape=(2, 3, 5, 4), dtype="float32", order=FIRST, **options):
    def wrapped(n, x):
        return n.transpose(build(n, n.transpose(x, order)), np.argsort(order).tolist())

    return Move(wrapped, expected, shape, dtype, **options)


def second(n, dtype="float32"):
    return n.transpose(n.input(dtype, (2, 3, 5, 4)), FIRST)


@table(
    relu=between(lambda n, x: n.relu(x), "RELU", (-1, -1, -1, 4)),
    logistic=between(lambda n, x: n.logistic(x), "LOGISTIC"),
    leaky_relu=between(lambda n, x: n.leaky_relu(x, alpha=0.2), "LEAKY_RELU", dtype="int8"),
    prelu=between(lambda n, x: n.prelu(x, n.normal(4, 1, 1)), "PRELU"),
    row_constant=between(lambda n, x: n.sub(n.normal(5), x), "SUB"),
    scalar_input=between(lambda n, x: n.mul(x, n.input(shape=())), "MUL"),
    binary=between(lambda n, x: n.sub(x, second(n, "int8")), "SUB", dtype="int8"),
    select=between(
        lambda n, x: n.select_v2(n.less(x, y := second(n), like=BOOL), x, y), "LESS SELECT_V2"
    ),
    pad=between(lambda n, x: n.pad(x, np.array(PADS, np.int64)), "PAD"),
    tile=between(lambda n, x: n.tile(x, [1, 2, 1, 3]), "TILE"),
    concatenation=between(
        lambda n, x: n.concatenation(x, n.normal(2, 1, 3, 5), second(n), axis=-3), "CONCATENATION"
    ),
    slice=between(lambda n, x: n.slice(x, [0, 1, 0, 2], [-1, 2, 2, -1]), "SLICE"),
    strided=between(
        lambda n, x: n.strided_slice(
            x, [0, 1, 1, 4], [2, 3, 2, 0], [1, 1, 1, -2], begin_mask=2, end_mask=4
        ),
        "STRIDED_SLICE",
    ),
    split=between(lambda n, x: n.sub(*n.split(-3, x, outputs=2, num_splits=2)), "SPLIT SUB"),
    split_v=between(
        lambda n, x: n.sub(*n.split_v(x, [1, 3], 1, outputs=2, num_splits=2)), "SPLIT_V SUB"
    ),
    gather=between(lambda n, x: n.gather(x, [2, 0], axis=-1), "GATHER"),
    cumsum=between(lambda n, x: n.cumsum(x, 1), "CUMSUM"),
    reduction=between(lambda n, x: n.sum(x, [-1, 1], keep_dims=True), "SUM"),
    softmax=between(lambda n, x: n.softmax(x, beta=1.0), "SOFTMAX", order=[2, 0, 1, 3]),
    resize=between(
        lambda n, x: n.resize_bilinear(x, [7, 4]), "RESIZE_BILINEAR", order=[0, 2, 1, 3]
    ),
    dropped_axes=Move(lambda n, x: n.mean(n.transpose(x, FIRST), [2, 3]), "MEAN", (2, 3, 5, 4)),
    arg_max=Move(
        lambda n, x: n.arg_max(n.transpose(x, FIRST), 1, like=INT32, output_type=2), "ARG_MAX"
    ),
    order_of_the_rest=Move(
        lambda n, x: n.transpose(n.reduce_max(n.transpose(x, FIRST), 2), [0, 2, 1]),
        "REDUCE_MAX",
        (2, 3, 5, 4),
    ),
    pack=Move(
        lambda n, x: n.pack(
            n.transpose(x, [2, 0, 1]), n.transpose(n.abs(x), [2, 0, 1]), axis=-2, values_count=2
        ),
        "ABS PACK TRANSPOSE",
        (2, 3, 4),
    ),
    output_in_the_middle=Move(
        lambda n, x: (y := n.abs(n.transpose(x, FIRST)), n.transpose(n.sin(y), LAST)),
        "ABS TRANSPOSE SIN",
    ),
)
def test_transposes_move_through(example):
    example.assert_leaves_its_ops()


@table(
    softmax=between(lambda n, x: n.softmax(x, beta=1.0), "TRANSPOSE SOFTMAX TRANSPOSE"),
    resize=between(
        lambda n, x: n.resize_bilinear(x, [7, 4]), "TRANSPOSE RESIZE_BILINEAR TRANSPOSE"
    ),
    lower_rank=between(lambda n, x: n.add(x, n.input(shape=(5,))), "TRANSPOSE ADD TRANSPOSE"),
    few_bounds=between(
        lambda n, x: n.strided_slice(x, [0, 1], [2, 3], [1, 1]), "TRANSPOSE STRIDED_SLICE TRANSPOSE"
    ),
)
def test_transposes_stay_around(example):
    example.assert_leaves_its_ops()


def per_channel(n, x):
    stored = Tensor.constant(np.arange(5, dtype=np.int8), Quant.of(np.arange(1, 6) / 8))
    return n.maximum(x, n.dequantize(stored))


@table(
    no_gain=Move(
        lambda n, x: n.abs(n.transpose(x, FIRST)),
        "move_transposes: moving it would leave as many transposes",
    ),
    more_data=Move(
        lambda n, x: n.tile(n.sub(n.transpose(x, FIRST), second(n)), [1, 1, 2, 2]),
        "move_transposes: moving it would transpose more data",
        (2, 3, 5, 4),
    ),
    per_channel=between(per_channel, "move_transposes: a constant has a scale for each channel"),
    int8_mean=Move(
        lambda n, x: n.mean(n.transpose(x, FIRST), [2, 3]),
        "move_transposes_past_rounding: it could move a quantized",
        dtype="int8",
    ),
)
def test_declines(example):
    example.assert_gives_its_reason()


def test_a_wide_region_moves_only_if_it_gains():
    def wide(n, x):
        return n.abs(n.concatenation(x, *(second(n) for _ in range(40)), axis=1))

    def with_others(n, x):
        others = (n.input(shape=(2, 4, 3, 5)) for _ in range(40))
        return n.concatenation(x, *others, axis=1)

    between(wide, "CONCATENATION ABS").assert_leaves_its_ops()
    between(with_others, "TRANSPOSE CONCATENATION TRANSPOSE").assert_leaves_its_ops()
