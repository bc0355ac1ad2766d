"""Joining tensors, and taking them apart."""

import tflite_post
from tests.nets import Net, encoding
from tests.rules.examples import Move, opaque, shared, table


def join(n, *parts, axis=-1):
    return n.concatenation(*parts, axis=axis)


def pack(n, *parts, axis=0):
    return n.pack(*parts, axis=axis, values_count=len(parts))


def halves(n, x, axis=3):
    return n.split(axis, x, outputs=2, num_splits=2)


def row_of(n, x, at):
    return n.strided_slice(x, [at], [at + 1], [1], shrink_axis_mask=1)


def channels(n, x, begin, size):
    return n.slice(x, [0, 0, 0, begin], [-1, -1, -1, size])


def nest(n, x, depth):
    y = x
    for _ in range(depth):
        y = join(n, y, x)
    return y


def unpacked(n, x):
    return n.unpack(x, outputs=2, num=2, axis=-4)


def resplit(n, x, sizes):
    return n.sub(*n.split_v(join(n, x, channels(n, x, 1, 1)), sizes, -1, outputs=2, num_splits=2))


@table(
    nested=Move(
        lambda n, x: join(n, x, join(n, n.abs(x), x, axis=3)), "ABS CONCATENATION", (-1, 6, 6, 4)
    ),
    nested_int8=Move(lambda n, x: nest(n, x, 5), "CONCATENATION", dtype="int8"),
    other_axis=Move(
        lambda n, x: join(n, y := join(n, x, x, axis=1), y), "CONCATENATION CONCATENATION"
    ),
    shared=Move(lambda n, x: (y := join(n, x, x), join(n, y, x)), "CONCATENATION CONCATENATION"),
    rescaling=Move(
        lambda n, x: join(n, n.concatenation(x, x, axis=3, like=encoding("uint8", 0.1, 9)), x),
        "CONCATENATION CONCATENATION",
        dtype="uint8",
    ),
    empty_part=Move(
        lambda n, x: n.abs(join(n, x, n.input(shape=(1, 6, 6, 0)))), "ABS", target="micro"
    ),
    split_join=Move(lambda n, x: n.abs(join(n, *halves(n, x, -1))), "ABS"),
    swapped=Move(lambda n, x: join(n, *halves(n, x)[::-1]), "SPLIT CONCATENATION"),
    split_other_axis=Move(lambda n, x: join(n, *halves(n, x, 1)), "SPLIT CONCATENATION"),
    computed_axis=Move(
        lambda n, x: join(n, *halves(n, x, opaque(n, 3))), "LESS CAST ADD SPLIT CONCATENATION"
    ),
    unpack_pack=Move(lambda n, x: n.abs(pack(n, *unpacked(n, x))), "ABS", (2, 3, 3, 4)),
    pack_unpack=Move(lambda n, x: n.sub(*unpacked(n, pack(n, x, n.abs(x)))), "ABS SUB", (3, 3, 4)),
    join_split=Move(lambda n, x: resplit(n, x, [4, -1]), "SLICE SUB"),
    other_sizes=Move(lambda n, x: resplit(n, x, [1, 4]), "SLICE CONCATENATION SPLIT_V SUB"),
    join_other_axis=Move(lambda n, x: halves(n, join(n, x, x), 1), "CONCATENATION SPLIT"),
    row_of_pack=Move(lambda n, x: n.neg(row_of(n, pack(n, n.abs(x), n.sin(x)), 1)), "SIN NEG"),
    slice_of_pack=Move(
        lambda n, x: n.slice(pack(n, n.abs(x), x), [1, 0], [1, -1]), "RESHAPE", (-1,)
    ),
    part=Move(lambda n, x: channels(n, join(n, x, n.abs(x)), 4, 4), "ABS"),
    straddling=Move(lambda n, x: channels(n, join(n, x, x), 2, 4), "CONCATENATION SLICE"),
    slice_other_axis=Move(
        lambda n, x: row_of(n, join(n, x, x), 1), "CONCATENATION STRIDED_SLICE", (3, 4)
    ),
    slices=Move(
        lambda n, x: channels(
            n, n.strided_slice(x, [0, -5, 0, 1], [0, -1, 6, 4], [1] * 4, end_mask=1), 1, 2
        ),
        "SLICE",
        (-1, 6, 6, 4),
    ),
    stepping=Move(
        lambda n, x: n.slice(n.strided_slice(x, [0], [8], [2]), [1], [2]),
        "STRIDED_SLICE SLICE",
        (8,),
    ),
    shrinking=Move(
        lambda n, x: row_of(n, row_of(n, x, 1), 2), "STRIDED_SLICE STRIDED_SLICE", (3, 4, 5)
    ),
    to_split=Move(
        lambda n, x: (channels(n, x, 2, 2), channels(n, x, 0, 2)),
        "SPLIT",
        (-1, 6, 6, 4),
        target="micro",
    ),
    to_split_int8=Move(
        lambda n, x: tuple(channels(n, x, at, 1) for at in range(4)),
        "SPLIT",
        dtype="int8",
        target="micro",
    ),
    to_unpack=Move(
        lambda n, x: tuple(row_of(n, x, at) for at in (3, 0, 1)), "UNPACK", (4, 3), target="micro"
    ),
    too_few=Move(
        lambda n, x: (row_of(n, x, 0), row_of(n, x, 1)), "STRIDED_SLICE STRIDED_SLICE", (4, 3)
    ),
)
def test_leaves(example):
    example.assert_leaves_its_ops()


@table(
    deep_nest=Move(
        lambda n, x: nest(n, x, 70),
        "flatten_concatenation: the inner ones have too many parts",
        (2,),
        target="litert",
    ),
    micro=Move(
        lambda n, x: nest(n, x, 12), "flatten_concatenation: TFLite Micro lacks this form", (2,)
    ),
    slices=Move(
        lambda n, x: (y := channels(n, x, 1, 3), channels(n, y, 1, 1)), shared("merge_slices")
    ),
    dynamic=Move(
        lambda n, x: n.slice(pack(n, x, x), [1, 0, 0], [1, -1, -1]),
        "slice_of_join: the shape has several dynamic sizes",
        (-1, -1),
    ),
    bool=Move(
        lambda n, x: (channels(n, x, 2, 2), channels(n, x, 0, 2)),
        "slices_to_split: not every runtime can split bool",
        dtype="bool",
        target="litert",
    ),
)
def test_declines(example):
    example.assert_gives_its_reason()


def test_a_concatenation_with_an_activation_is_left_alone():
    net = Net()
    clamped = net.concatenation(net.x, net.x, axis=3, activation="relu")
    result = tflite_post.optimize(net.bytes(join(net, clamped, net.x)), no_validate=True)
    assert not result.report.fired
