from functools import reduce

import numpy as np

from tests.rules.examples import PER_CHANNEL, POSITIVE, Example, half, shared, table

WIDE = np.ones((2, 1, 1, 1))


def spread(n, x):
    return n.broadcast_to(n.input(shape=(4,)), list(x.shape))


@table(
    identities=Example(
        lambda n, x: n.abs(n.div(n.sub(n.add(0, n.mul(x, np.ones(4))), 0), 1)), "ABS"
    ),
    identity_with_relu=Example(lambda n, x: n.mul(x, 1, activation="relu"), "RELU"),
    small_zero=Example(lambda n, x: n.maximum(x, n.sub(x, x)), "MAXIMUM", "int32", (4,)),
    large_zero=Example(lambda n, x: n.sub(x, x), "ZEROS_LIKE", "int32", target="micro"),
    float_may_be_infinite=Example(lambda n, x: n.sub(x, x), "SUB"),
    add_negated=Example(lambda n, x: n.add(n.neg(x), n.input(), activation="relu"), "SUB"),
    subtract_negated=Example(lambda n, x: n.sub(n.input(), n.mul(x, -1)), "ADD"),
    subtract_from_negated=Example(lambda n, x: n.sub(n.neg(x), n.input()), "NEG SUB"),
    negated_factor=Example(lambda n, x: n.add(x, n.mul(n.input(), n.sub(0, x))), "MUL SUB"),
    negated_square=Example(lambda n, x: n.add(x, n.mul(y := n.neg(x), y)), "NEG MUL ADD"),
    negated_difference=Example(lambda n, x: n.neg(n.sub(x, n.input())), "SUB"),
    clamped_difference=Example(
        lambda n, x: n.neg(n.sub(x, n.input(), activation="relu")), "SUB NEG"
    ),
    long_chain=Example(
        lambda n, x: reduce(lambda y, _: n.add(1, n.div(y, POSITIVE)), range(10), x), "MUL ADD"
    ),
    two_axes=Example(lambda n, x: n.add(n.add(x, n.normal(6, 1)), PER_CHANNEL), "ADD"),
    float16=Example(lambda n, x: n.mul(half(n, 3), n.mul(x, half(n, PER_CHANNEL))), "MUL"),
    to_subtraction=Example(lambda n, x: n.add(n.neg(n.add(x, 2)), PER_CHANNEL), "SUB"),
    cancelling=Example(lambda n, x: n.div(n.mul(x, 4), 4, activation="relu6"), "RELU6"),
    shared_start=Example(lambda n, x: (y := n.mul(x, 3), n.mul(n.add(y, 1), 2)), "MUL ADD MUL"),
    across_relu=Example(
        lambda n, x: n.div(n.mul(n.relu(x), 2), POSITIVE, activation="relu6"), "MUL"
    ),
    sign_after_relu=Example(lambda n, x: n.mul(n.mul(n.relu(x), 2), PER_CHANNEL), "MUL MUL"),
    broadcast=Example(lambda n, x: n.sub(spread(n, x), x), "SUB", target="micro"),
    widening_broadcast=Example(
        lambda n, x: n.sub(spread(n, x), n.input(shape=(6, 1))), "BROADCAST_TO SUB"
    ),
    constant_dividend=Example(lambda n, x: n.div(2, n.mul(x, 3)), "MUL DIV"),
    integer_division=Example(lambda n, x: n.mul(n.div(x, 2), 2), "DIV MUL", "int32"),
)
def test_arithmetic_merges_or_goes(example):
    example.assert_leaves_its_ops()


@table(
    widening_one=Example(
        lambda n, x: n.mul(x, WIDE),
        "remove_identity_arithmetic: the constant broadcasts the result to a larger shape",
    ),
    quantized_zero=Example(
        lambda n, x: n.add(x, 0),
        "remove_identity_arithmetic: the quantized kernel rounds, even so",
        "int8",
    ),
    int32_relu=Example(
        lambda n, x: n.add(x, 0, activation="relu"),
        "remove_identity_arithmetic: not every runtime clamps this type in the kernel",
        "int32",
    ),
    negation=Example(lambda n, x: (y := n.neg(x), n.add(n.input(), y)), shared("absorb_negation")),
    factor=Example(
        lambda n, x: (y := n.neg(x), n.add(x, n.mul(y, x))), shared("absorb_negated_factor")
    ),
    difference=Example(
        lambda n, x: (y := n.sub(x, n.input()), n.neg(y)), shared("absorb_negated_difference")
    ),
    step=Example(lambda n, x: (y := n.mul(x, 2), n.mul(y, 3)), shared("merge_arithmetic")),
    widening=Example(
        lambda n, x: n.mul(n.mul(x, 2 * WIDE), 0.5),
        "merge_arithmetic: a constant broadcasts the result to a larger shape",
    ),
    rounds=Example(
        lambda n, x: n.sub(n.add(x, 3 << 22), 3 << 22),
        "merge_arithmetic: a large shift would cancel only after the rounding",
    ),
    relu=Example(
        lambda n, x: (y := n.mul(x, 2, activation="relu"), n.mul(y, 3)),
        shared("merge_factors_across_relu"),
    ),
    five_axes=Example(
        lambda n, x: n.add(x, spread(n, x)),
        "remove_needless_broadcast: not every runtime broadcasts over more than four axes",
        shape=(2, 2, 2, 2, 4),
    ),
    widening_relu=Example(
        lambda n, x: n.mul(n.mul(n.relu(x), 2), 2 * WIDE),
        "merge_factors_across_relu: a constant broadcasts the result to a larger shape",
    ),
    underflow=Example(
        lambda n, x: n.mul(n.mul(x, 1e-30), 1e-30),
        "merge_arithmetic: a constant would overflow or underflow float32",
    ),
)
def test_says_why_arithmetic_stays(example):
    example.assert_gives_its_reason()
