"""Transposes next to each other, and next to BATCH_MATMUL."""

from tests.nets import encoding
from tests.rules.examples import Move, opaque, shared, table

CUBE, SWAP = (2, 3, 3), [0, 2, 1]


def other(n, dtype="float32"):
    return n.input(dtype, CUBE)


@table(
    cancel=Move(lambda n, x: n.abs(n.transpose(n.transpose(x, [0, 3, 1, 2]), [0, 2, 3, 1])), "ABS"),
    compose=Move(lambda n, x: n.transpose(n.transpose(x, [1, 2, 0]), SWAP), "TRANSPOSE", (2, 3, 4)),
    negative_axes=Move(
        lambda n, x: n.abs(n.transpose(n.transpose(x, [0, -1, -2]), SWAP)), "ABS", (-1, 3, -1)
    ),
    left=Move(
        lambda n, x: n.batch_matmul(n.transpose(x, SWAP), other(n)),
        "BATCH_MATMUL",
        CUBE,
        devices=False,
    ),
    right=Move(
        lambda n, x: n.batch_matmul(other(n), n.transpose(x, SWAP)),
        "BATCH_MATMUL",
        CUBE,
        target="micro",
    ),
    flag_already_set=Move(
        lambda n, x: n.batch_matmul(other(n), n.transpose(x, SWAP), adj_y=True),
        "BATCH_MATMUL",
        CUBE,
        devices=False,
    ),
    both_sides=Move(
        lambda n, x: n.batch_matmul(t := n.transpose(x, SWAP), t),
        "BATCH_MATMUL",
        CUBE,
        target="micro",
    ),
    int8=Move(
        lambda n, x: n.batch_matmul(
            n.transpose(x, SWAP), other(n, "int8"), like=encoding("int8", 0.5)
        ),
        "BATCH_MATMUL",
        CUBE,
        "int8",
        target="micro",
    ),
    batch_axes_stay=Move(
        lambda n, x: n.batch_matmul(n.transpose(x, [1, 0, 2]), other(n)),
        "TRANSPOSE BATCH_MATMUL",
        (3, 2, 3),
    ),
    after=Move(
        lambda n, x: n.transpose(n.batch_matmul(x, other(n), adj_x=True), SWAP),
        "BATCH_MATMUL",
        (2, 3, 5),
    ),
    weights_stay_on_the_right=Move(
        lambda n, x: n.transpose(n.batch_matmul(x, n.normal(*CUBE)), SWAP),
        "BATCH_MATMUL TRANSPOSE",
        CUBE,
    ),
    computed_before_matmul=Move(
        lambda n, x: n.batch_matmul(n.transpose(x, opaque(n, SWAP)), x),
        "LESS CAST ADD TRANSPOSE BATCH_MATMUL",
        CUBE,
    ),
    computed_order=Move(
        lambda n, x: n.transpose(n.transpose(x, SWAP), opaque(n, SWAP)),
        "TRANSPOSE LESS CAST ADD TRANSPOSE",
        CUBE,
    ),
)
def test_leaves(example):
    example.assert_leaves_its_ops()


def hybrid(n, x):
    weights = n.constant(n.normal(*CUBE), encoding("int8", 1))
    return n.batch_matmul(n.transpose(x, SWAP), weights)


@table(
    shared_before=Move(
        lambda n, x: (t := n.transpose(x, SWAP), n.batch_matmul(t, x)),
        shared("transpose_into_matmul"),
        CUBE,
    ),
    shared_after=Move(
        lambda n, x: (y := n.batch_matmul(x, x), n.transpose(y, SWAP)),
        shared("transpose_after_matmul"),
        CUBE,
    ),
    hybrid=Move(hybrid, "transpose_into_matmul: the kernel quantizes its input on the fly", CUBE),
)
def test_declines(example):
    example.assert_gives_its_reason()
