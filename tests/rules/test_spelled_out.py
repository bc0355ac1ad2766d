import numpy as np
import pytest

from tests.rules.examples import Example, half, shared, table
from tflite_post.ir import DType

ALPHA = np.array([0.1, -0.3, 0.25, 1.5])
ROOT = np.sqrt(2 / np.pi)


def clip(n, x, low, high):
    return n.maximum(n.minimum(x, high), low)


def total(n, x, axis=-1):
    return n.sum(x, [axis], keep_dims=True)


def restored(n, reduced):
    return n.reshape(reduced, [*reduced.shape, 1])


def where(n, kind, left, right, chosen, other):
    operands = (n.constant(t) if np.isscalar(t) else t for t in (left, right))
    return n.select_v2(n.op(kind, *operands, like=DType.BOOL), chosen, other)


def gate(n, x, cube=0.044715):
    return n.add(n.tanh(n.mul(n.add(x, n.mul(n.pow(x, 3), cube)), ROOT)), 1)


def factored_gate(n, x):
    return n.add(1, n.tanh(n.mul(n.div(x, 1 / ROOT), n.add(n.mul(n.square(x), 0.044715), 1))))


def exp(n, x):
    return n.exp(n.sub(x, n.reduce_max(x, [3], keep_dims=True)))


def jax_softmax(n, x):
    e = n.exp(n.sub(x, restored(n, n.maximum(-np.inf, n.reduce_max(x, [3])))))
    return n.div(e, restored(n, n.sum(e, [3])))


SPELLINGS = {
    "HARD_SWISH": [
        lambda n, x: n.div(n.mul(x, n.relu6(n.add(x, 3))), 6),
        lambda n, x: n.mul(n.mul(n.add(3, x, activation="relu6"), 1 / 6), x),
        lambda n, x: n.mul(n.div(x, 6), clip(n, n.add(x, half(n, 3)), 0, 6)),
        lambda n, x: n.mul(x, clip(n, n.add(n.mul(x, 1 / 6), 0.5), 0, 1)),
        lambda n, x: n.mul(x, n.add(n.div(clip(n, x, -3, 3), 6), 0.5)),
    ],
    "LEAKY_RELU": [
        lambda n, x: n.maximum(n.mul(0.2, x), x),
        lambda n, x: n.sub(n.relu(x), n.mul(n.relu(n.neg(x)), 0.2)),
        lambda n, x: n.add(n.mul(x, 0.6), n.mul(n.abs(x), 0.4)),
        lambda n, x: where(n, "GREATER_EQUAL", x, 0, x, n.mul(x, 0.2)),
        lambda n, x: where(n, "LESS", x, 0, n.mul(x, 0.2), x),
        lambda n, x: where(n, "LESS", 0, x, x, n.mul(x, 0.2)),
    ],
    "PRELU": [
        lambda n, x: n.add(n.relu(x), n.mul(-ALPHA, n.relu(n.neg(x)))),
        lambda n, x: n.add(n.mul(n.mul(n.sub(x, n.abs(x)), ALPHA), 0.5), n.relu(x)),
        lambda n, x: n.add(n.maximum(0, x), n.mul(half(n, [[ALPHA]]), n.minimum(0, x))),
        lambda n, x: where(n, "GREATER", x, 0, x, n.mul(x, ALPHA)),
    ],
    "GELU": [
        lambda n, x: n.mul(n.mul(x, 0.5), gate(n, x)),
        lambda n, x: n.mul(x, n.mul(0.5, gate(n, x))),
        lambda n, x: n.div(n.mul(factored_gate(n, x), x), 2),
    ],
    "SOFTMAX": [
        lambda n, x: n.div(e := exp(n, x), total(n, e)),
        lambda n, x: n.mul(e := exp(n, x), n.div(1, total(n, e))),
        jax_softmax,
    ],
    "L2_NORMALIZATION": [
        lambda n, x: n.mul(n.rsqrt(n.maximum(total(n, n.square(x)), 1e-12)), x),
        lambda n, x: n.div(x, n.maximum(n.sqrt(restored(n, n.sum(n.mul(x, x), [3]))), 1e-6)),
        lambda n, x: n.div(x, n.maximum(n.pow(total(n, n.pow(n.abs(x), 2)), 0.5), 1e-6)),
    ],
    "MEAN": [lambda n, x: n.div(n.sum(x, [1, 2]), 16), lambda n, x: n.mul(0.25, total(n, x))],
}
FORMULAS = {f"{k}-{at}": (k, f) for k, group in SPELLINGS.items() for at, f in enumerate(group)}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_between_convolutions_becomes_its_builtin(name):
    kind, formula = FORMULAS[name]

    def build(n, x):
        return n.fc(formula(n, n.add(n.conv(x), ALPHA)))

    target = "micro" if kind == "L2_NORMALIZATION" else "litert"
    Example(
        build, f"CONV_2D {kind} FULLY_CONNECTED", shape=(-1, 6, 6, 4), target=target
    ).assert_leaves_its_ops()


@table(
    square=Example(
        lambda n, x: n.square(n.sub(x, n.input(shape=(4,)))), "SQUARED_DIFFERENCE", target="micro"
    ),
    product=Example(
        lambda n, x: n.mul(d := n.sub(x, n.input(shape=(2,))), d),
        "SQUARED_DIFFERENCE",
        target="micro",
        shape=(2, 2, 2, 2, 2),
    ),
    power_of_shifted=Example(
        lambda n, x: n.pow(n.add(x, ALPHA), 2), "SQUARED_DIFFERENCE", target="micro"
    ),
    six_axes=Example(
        lambda n, x: n.square(n.sub(x, n.input(shape=(2, 1, 2)))),
        "SQUARED_DIFFERENCE",
        target="micro",
        shape=(2,) * 6,
    ),
    expanded_sum=Example(
        lambda n, x: n.div(e := exp(n, x), n.broadcast_to(total(n, e), list(x.shape))),
        "SOFTMAX",
        target="micro",
    ),
    rsqrt=Example(lambda n, x: n.div(1, n.sqrt(n.add(n.abs(x), 1e-3))), "ABS ADD RSQRT"),
    steep_leak=Example(lambda n, x: n.minimum(x, n.mul(x, 3)), "LEAKY_RELU", target="micro"),
    relu=Example(lambda n, x: n.sub(x, n.minimum(x, 0)), "RELU"),
    reshaped_mean=Example(lambda n, x: n.div(n.reshape(n.sum(x, [1]), [3, 8]), 6), "MEAN RESHAPE"),
    unguarded_norm=Example(
        lambda n, x: n.div(x, n.maximum(n.sqrt(total(n, n.square(x))), 1e-12)),
        "L2_NORMALIZATION",
        lossy=True,
        target="micro",
    ),
)
def test_formula_becomes_its_builtin(example):
    example.assert_leaves_its_ops()


@table(
    other_gate=Example(
        lambda n, x: n.div(n.mul(x, n.relu6(n.add(n.input(), 3))), 6), "ADD MUL DIV"
    ),
    other_offset=Example(lambda n, x: n.div(n.mul(x, n.relu6(n.add(x, 2))), 6), "ADD MUL DIV"),
    uneven_offset=Example(lambda n, x: n.div(n.mul(x, n.relu6(n.add(x, ALPHA))), 6), "ADD MUL DIV"),
    other_cubic=Example(
        lambda n, x: n.mul(n.mul(x, 0.5), gate(n, x, 0.05)),
        "MUL POW MUL ADD MUL TANH ADD MUL",
        target="litert",
    ),
    no_cubic=Example(
        lambda n, x: n.mul(n.mul(x, 0.5), n.add(n.tanh(n.add(x, n.exp(x))), 1)),
        "MUL EXP ADD TANH ADD MUL",
        target="litert",
    ),
    steep=Example(lambda n, x: n.maximum(x, n.mul(x, 2)), "MUL MAXIMUM"),
    capped=Example(lambda n, x: n.maximum(x, n.mul(x, 0.5, activation="relu6")), "MUL MAXIMUM"),
    squared_branch=Example(lambda n, x: n.maximum(x, n.mul(x, x)), "MUL MAXIMUM"),
    threshold=Example(
        lambda n, x: where(n, "GREATER", x, 1, x, n.mul(x, 0.2)), "MUL GREATER SELECT_V2"
    ),
    equality=Example(lambda n, x: where(n, "EQUAL", x, 0, x, n.mul(x, 0.2)), "MUL EQUAL SELECT_V2"),
    other_axis=Example(lambda n, x: n.div(e := n.exp(x), total(n, e, 1)), "EXP SUM DIV"),
    dropped_axis=Example(
        lambda n, x: n.div(e := n.exp(x), n.sum(e, [1])), "EXP SUM DIV", shape=(4, 4)
    ),
    high_floor=Example(
        lambda n, x: n.div(x, n.maximum(n.sqrt(total(n, n.square(x))), 5)),
        "SQUARE SUM SQRT MAXIMUM DIV",
        lossy=True,
    ),
    other_count=Example(lambda n, x: n.div(total(n, x), 5), "SUM DIV"),
    dynamic_count=Example(lambda n, x: n.neg(n.div(total(n, x, 0), 1)), "SUM NEG", shape=(-1, 4)),
    shifted_sum_of_one=Example(
        lambda n, x: n.add(n.sum(x, [2]), 5), "SUM ADD", shape=(-1, -1, 1), only=["fuse_mean"]
    ),
)
def test_lookalike_stays(example):
    example.assert_leaves_its_ops()


@table(
    five_axes=Example(
        lambda n, x: n.maximum(x, n.mul(x, ALPHA / 2)),
        "fuse_prelu: PRELU takes four axes at most",
        shape=(2, 2, 2, 2, 4),
    ),
    infinite_slope=Example(
        lambda n, x: where(n, "GREATER", x, 0, x, n.div(x, 0)),
        "fuse_selected_prelu: a slope is not finite",
    ),
    hard_gate=Example(
        lambda n, x: (g := n.div(n.relu6(n.add(x, 3)), 6), n.mul(x, g)), shared("fuse_hard_swish")
    ),
    soft_gate=Example(lambda n, x: (g := gate(n, x), n.mul(n.mul(x, 0.5), g)), shared("fuse_gelu")),
    difference=Example(
        lambda n, x: (d := n.sub(x, 1), n.square(d)), shared("fuse_squared_difference")
    ),
    total=Example(lambda n, x: (s := total(n, x), n.div(s, 4)), shared("fuse_mean")),
    root=Example(lambda n, x: (r := n.sqrt(n.exp(x)), n.div(1, r)), shared("fuse_rsqrt")),
)
def test_says_why_a_formula_stays(example):
    example.assert_gives_its_reason()
