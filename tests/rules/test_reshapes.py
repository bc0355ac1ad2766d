"""Ops that only change a shape."""

import numpy as np
import pytest

import tflite_post
from tests.nets import Net, encoding
from tests.rules.examples import INT32, Move, opaque, shared, table

NONE = [[0, 0]] * 4
ROWS = [[0, 0], [1, 2], [0, 0]]
ALL, ONES = [0] * 4, [1] * 4
NOOPS = {
    "reshape": lambda n, x: n.reshape(x, [-1, 6, 6, 4]),
    "pad": lambda n, x: n.pad(x, NONE),
    "mirror_pad_int64": lambda n, x: n.mirror_pad(x, np.array(NONE, np.int64)),
    "slice": lambda n, x: n.slice(x, ALL, [-1, 6, -1, 4]),
    "open_slice": lambda n, x: n.strided_slice(x, [0, -6, 0, 0], [2**31 - 1] * 4, ONES),
    "bilinear": lambda n, x: n.resize_bilinear(x, [6, 6], half_pixel_centers=True),
    "nearest": lambda n, x: n.resize_nearest_neighbor(x, [6, 6], align_corners=True),
    "tile": lambda n, x: n.tile(x, ONES),
    "concatenation": lambda n, x: n.concatenation(x, axis=-1),
    "split": lambda n, x: n.split(3, x, num_splits=1),
    "pool": lambda n, x: n.pool(x, "average", size=1),
    "gather": lambda n, x: n.gather(x, [0, 1, 2, 3], axis=-1),
    "transpose": lambda n, x: n.transpose(x, [0, 1, 2, 3]),
}


@pytest.mark.parametrize(("dtype", "batch"), [("float32", -1), ("int8", 1)])
@pytest.mark.parametrize("name", NOOPS)
def test_an_op_that_changes_nothing_goes(name, dtype, batch):
    example = Move(lambda n, x: n.pool(NOOPS[name](n, x)), "MAX_POOL_2D", (batch, 6, 6, 4), dtype)
    example.assert_leaves_its_ops()


def squeezed(n, x):
    return n.squeeze(x, squeeze_dims=(1,))


def shifting_resize(n, x):
    return n.abs(n.resize_nearest_neighbor(x, [6, 6], align_corners=True, half_pixel_centers=True))


def traded(n, x):
    return n.abs(n.reshape(x, n.gather(n.shape(x, like=INT32, out_type=2), [1, 0])))


@table(
    shifting_resize=Move(shifting_resize, "RESIZE_NEAREST_NEIGHBOR ABS"),
    clamping_pool=Move(
        lambda n, x: n.abs(n.pool(x, size=1, activation="relu6")), "MAX_POOL_2D ABS"
    ),
    reversing_slice=Move(
        lambda n, x: n.abs(n.strided_slice(x, [0], [0], [-1], begin_mask=1, end_mask=1)),
        "STRIDED_SLICE ABS",
        (-1,),
    ),
    tail_of_dynamic_axis=Move(
        lambda n, x: n.abs(n.strided_slice(x, [-1], [0], [1], end_mask=1)),
        "STRIDED_SLICE ABS",
        (-1,),
    ),
    computed_bounds=Move(lambda n, x: n.slice(x, opaque(n, [1]), [2]), "LESS CAST ADD SLICE", (4,)),
    computed_pad=Move(lambda n, x: n.pad(x, opaque(n, [[0, 0]])), "LESS CAST ADD PAD", (4,)),
    computed_axes=Move(
        lambda n, x: n.sum(x, opaque(n, [-1]), keep_dims=True), "LESS CAST ADD SUM", (1,)
    ),
    traded_sizes=Move(traded, "SHAPE GATHER RESHAPE ABS", (-1, -1)),
    permuting_gather=Move(lambda n, x: n.gather(x, [1, 0, 2, 3], axis=3), "GATHER"),
    real_broadcast=Move(lambda n, x: n.broadcast_to(x, [2, 6, 6, 4]), "BROADCAST_TO"),
)
def test_what_only_looks_like_a_reshape_stays(example):
    example.assert_leaves_its_ops()


@table(
    transpose=Move(lambda n, x: n.reshape(n.transpose(x, [1, 2, 0, 3]), [-1]), "RESHAPE"),
    gather=Move(lambda n, x: n.gather(x, np.array([[0, 1], [2, 3]], np.int64), axis=3), "RESHAPE"),
    broadcast=Move(
        lambda n, x: n.broadcast_to(x, np.int64([1, 1, 6, 6, 4])), "RESHAPE", devices=False
    ),
    shrink=Move(
        lambda n, x: n.strided_slice(x, [0], [1], [1], shrink_axis_mask=1), "RESHAPE", devices=False
    ),
    new_axis=Move(
        lambda n, x: n.strided_slice(x, [0, 0], [3, 0], [1, 1], new_axis_mask=2),
        "RESHAPE",
        (3, -1),
        devices=False,
    ),
    reduction=Move(lambda n, x: n.reshape(n.sum(x, [0]), [-1]), "RESHAPE"),
    chain=Move(
        lambda n, x: n.reshape(n.expand_dims(squeezed(n, x), -1), [-1, 2]), "RESHAPE", (-1, 1, 4)
    ),
    pair_on_dynamic_sizes=Move(
        lambda n, x: n.abs(n.expand_dims(squeezed(n, x), -3)), "ABS", (-1, 1, -1, 4)
    ),
    output_in_the_middle=Move(
        lambda n, x: (y := n.reshape(x, [36, 4]), n.reshape(y, [144])), "RESHAPE RESHAPE"
    ),
    across_tanh=Move(lambda n, x: n.reshape(n.tanh(n.reshape(x, [36, 4])), [144]), "TANH RESHAPE"),
    across_square=Move(
        lambda n, x: n.reshape(n.maximum(y := n.reshape(x, [144]), y), [1, 6, 6, 4]), "MAXIMUM"
    ),
    across_dynamic_sizes=Move(
        lambda n, x: n.expand_dims(n.add(squeezed(n, x), 2), 1), "ADD", (-1, 1, -1, 4)
    ),
    across_two_tensors=Move(
        lambda n, x: n.reshape(n.add(n.reshape(x, [36, 4]), n.input(shape=(4,))), [-1]),
        "RESHAPE ADD RESHAPE",
    ),
    across_pad=Move(
        lambda n, x: n.expand_dims(n.pad(squeezed(n, x), ROWS), 1), "PAD", (-1, 1, -1, 4)
    ),
    across_mirror_pad=Move(
        lambda n, x: n.expand_dims(n.mirror_pad(n.reshape(x, [4, 9, 4]), ROWS), 2),
        "RESHAPE MIRROR_PAD",
    ),
    pad_then_flatten=Move(
        lambda n, x: n.reshape(n.pad(squeezed(n, x), ROWS), [-1]),
        "SQUEEZE PAD RESHAPE",
        (2, 1, 3, 4),
    ),
    before_broadcast=Move(
        lambda n, x: n.sub(n.reshape(n.input(shape=(4,)), [1, 1, 1, 4]), x), "SUB"
    ),
    rank_of_the_result=Move(
        lambda n, x: n.add(n.reshape(x, [1, 1, 4]), n.input(shape=(3, 4))), "RESHAPE ADD", (4,)
    ),
    column=Move(
        lambda n, x: n.add(n.reshape(x, [4, 1]), n.input(shape=(4, 4))), "RESHAPE ADD", (4,)
    ),
)
def test_reshapes_merge(example):
    example.assert_leaves_its_ops()


def kept(n, x):
    return n.fc(x, keep_num_dims=True)


def rows(n, x):
    return n.fc(n.reshape(x, [-1, 4]))


@table(
    flatten=Move(
        lambda n, x: n.fc(n.reshape(x, [-1, 144])), "FULLY_CONNECTED", (-1, 6, 6, 4), target="micro"
    ),
    flatten_int8=Move(
        lambda n, x: n.fc(n.reshape(x, [1, 144])), "FULLY_CONNECTED", dtype="int8", target="micro"
    ),
    pooled=Move(lambda n, x: n.fc(n.reshape(x, [1, 4])), "FULLY_CONNECTED", (1, 1, 1, 4)),
    kept_axes=Move(lambda n, x: kept(n, n.reshape(x, [2, 18, 4])), "RESHAPE FULLY_CONNECTED"),
    around=Move(
        lambda n, x: n.reshape(rows(n, x), [1, 6, 6, 5]), "FULLY_CONNECTED", target="litert"
    ),
    around_tanh=Move(
        lambda n, x: n.reshape(n.tanh(rows(n, x)), [1, 6, 6, 5]),
        "FULLY_CONNECTED TANH",
        target="litert",
    ),
    to_rows=Move(lambda n, x: n.reshape(kept(n, x), [36, 5]), "FULLY_CONNECTED"),
    one_of_two=Move(
        lambda n, x: n.reshape(kept(n, n.reshape(x, [2, 18, 4])), [180]), "FULLY_CONNECTED RESHAPE"
    ),
)
def test_fully_connected_reshapes_by_itself(example):
    example.assert_leaves_its_ops()


@table(
    drop=Move(
        lambda n, x: n.reshape(n.mean(x, [1, 2], keep_dims=True), [-1, 4]), "MEAN", (-1, 6, 6, 4)
    ),
    keep=Move(lambda n, x: n.expand_dims(n.reduce_max(x, -1), 3), "REDUCE_MAX", dtype="int8"),
    across_add=Move(lambda n, x: n.reshape(n.add(n.mean(x, [3]), 2), [1, 6, 6, 1]), "MEAN ADD"),
    other_shape=Move(lambda n, x: n.reshape(n.sum(x, [3]), [36]), "SUM RESHAPE"),
    means=Move(lambda n, x: n.mean(n.mean(x, [1]), [-2]), "MEAN", (2, 3, 5, 4)),
    kept=Move(
        lambda n, x: n.reduce_min(n.reduce_min(x, [1], keep_dims=True), [2], keep_dims=True),
        "REDUCE_MIN",
    ),
    integers=Move(lambda n, x: n.sum(n.sum(x, [1]), [1]), "SUM", dtype="int32"),
    other_kinds=Move(lambda n, x: n.sum(n.reduce_max(x, [1]), [1]), "REDUCE_MAX SUM"),
)
def test_reductions_merge(example):
    example.assert_leaves_its_ops()


@table(
    dynamic=Move(
        lambda n, x: n.expand_dims(squeezed(n, x), 2),
        "merge_reshapes: the shape has several dynamic sizes",
        (-1, 1, -1, 4),
    ),
    pointwise=Move(
        lambda n, x: (y := n.reshape(x, [36, 4]), n.reshape(n.tanh(y), [144])),
        shared("merge_reshapes_across_pointwise"),
    ),
    rank=Move(
        lambda n, x: n.reshape(n.floor_div(n.reshape(x, [8, 4]), np.float32(2)), [32]),
        "merge_reshapes_across_pointwise: an op in between may not broadcast at this rank",
        (2,) * 5,
        target="litert",
    ),
    pad=Move(
        lambda n, x: (y := n.pad(squeezed(n, x), ROWS), n.expand_dims(y, 1)),
        shared("merge_reshapes_across_pad"),
        (2, 1, 3, 4),
    ),
    flatten=Move(
        rows, "remove_reshape_before_fc: not every delegate flattens an input of this rank", (8,)
    ),
    fc=Move(
        lambda n, x: (y := kept(n, x), n.reshape(y, [36, 5])), shared("remove_reshape_after_fc")
    ),
    fc_between=Move(
        lambda n, x: (y := n.reshape(x, [2, 18, 4]), n.reshape(kept(n, y), [180])),
        shared("remove_reshape_after_fc"),
    ),
    broadcast=Move(
        lambda n, x: (y := n.reshape(x, [1, 4]), n.add(y, n.input(shape=(3, 4)))),
        shared("remove_reshape_before_broadcast"),
        (4,),
    ),
    reduction=Move(
        lambda n, x: (y := n.sum(x, [3]), n.expand_dims(y, 3)),
        shared("remove_reshape_after_reduction"),
    ),
    reductions=Move(lambda n, x: (y := n.sum(x, [1]), n.sum(y, [1])), shared("merge_reductions")),
    integer_mean=Move(
        lambda n, x: n.mean(n.mean(x, [1]), [1]),
        "merge_reductions: the first mean is cut to an integer",
        dtype="int32",
    ),
    requantized=Move(
        lambda n, x: n.mean(n.mean(x, [1], like=encoding("int8", 0.02)), [1]),
        "merge_reductions: the first one changes the quantization",
        dtype="int8",
    ),
    saturating=Move(
        lambda n, x: n.sum(n.sum(x, [1]), [1]),
        "merge_reductions: the first sum can saturate",
        dtype="int8",
    ),
)
def test_declines(example):
    example.assert_gives_its_reason()


def test_a_reshape_to_an_unknown_rank_stays():
    net = Net()
    y = net.reshape(net.reshape(net.x, [144]), net.input("int32", (-1,)))
    assert not tflite_post.optimize(net.bytes(y), no_validate=True).report.fired
