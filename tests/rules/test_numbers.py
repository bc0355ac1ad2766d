"""What the original makes of NaN, infinity, signed zeros and extreme constants is kept."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.nets import Net, declined
from tests.rules.examples import Example, table

SPECIAL = np.float32([[0, -1, 100, -0.0]])

NON_FINITE = {
    "sqrt": lambda n, x: n.maximum(n.sqrt(x), 0),
    "quotient": lambda n, x: n.minimum(n.maximum(n.div(x, n.sin(x)), 0), 1),
    "rsqrt": lambda n, x: n.mul(x, n.div(1, n.sqrt(n.abs(x)))),
    "log": lambda n, x: n.neg(n.mul(n.log(n.abs(x)), 1)),
    "exp": lambda n, x: n.div(e := n.exp(x), n.sum(e, [1], keep_dims=True)),
    "power": lambda n, x: n.relu6(n.maximum(n.pow(x, 0.5), 0)),
    "mask": lambda n, x: n.neg(n.mul(n.minimum(x, [-np.inf, 0, 0, 0]), 1)),
    "far_behind": lambda n, x: n.maximum(n.fc(n.tanh(n.fc(n.sqrt(x)))), 0),
    "difference": lambda n, x: n.op("ATAN2", n.neg(n.sub(x, n.abs(x))), n.cos(n.add(x, 3))),
    "zero_sum": lambda n, x: n.op("ATAN2", n.add(n.neg(x), 0), n.cos(n.add(x, 3))),
}


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("name", NON_FINITE)
def test_special_values_come_out_as_they_did(name, lossy):
    net = Net(shape=(1, 4))
    original = net.bytes(NON_FINITE[name](net, net.x))
    result = tflite_post.optimize(original, target="litert", lossy=lossy, validate=False)
    assert result.report.declined
    for xnnpack in (False, True):
        runs = (oracle.run(model, [SPECIAL], xnnpack) for model in (original, result))
        np.testing.assert_array_equal(*runs)


def layer_norm(n, x):
    centred = n.sub(x, n.mean(x, [3], keep_dims=True))
    return n.mul(
        centred, n.rsqrt(n.add(n.mean(n.mul(centred, centred), [3], keep_dims=True), 1e-5))
    )


def log_mel(n, x):
    return n.log(n.add(n.op("FULLY_CONNECTED", n.abs(x), np.abs(n.normal(4, 4)), None), 1e-3))


@pytest.mark.parametrize(
    "before",
    [
        layer_norm,
        log_mel,
        lambda n, x: n.div(x, [2, -3, 4, 5]),
        lambda n, x: n.tanh(n.log(n.add(n.exp(x), 1))),
        lambda n, x: n.div(1, n.add(n.exp(n.neg(x)), 1)),
        lambda n, x: n.div(x, n.add(n.sqrt(n.square(x)), 1e-7)),
    ],
    ids=["layer_norm", "log_mel", "constant_divisor", "mish", "logistic", "guarded_quotient"],
)
def test_a_clamp_still_fuses_where_all_is_finite(before):
    net = Net()
    result = tflite_post.optimize(net.bytes(net.maximum(net.fc(before(net, net.x)), 0)))
    assert oracle.op_names(result)[-1] == "FULLY_CONNECTED"


CANCELS = "a large shift would cancel only after the rounding"
UNDERFLOWS = "a constant would lose its digits in float16, as on a GPU"
OVERFLOWS = "a constant would overflow float16, as on a GPU"


@table(
    timestamp=Example(
        lambda n, x: n.fc(n.mul(n.sub(x, [1.7e9, 20, 50, 0]), 1 / 3600)),
        f"fold_bias_into_next_fc: {CANCELS}",
    ),
    latitude=Example(
        lambda n, x: n.conv(n.mul(n.sub(x, 47.6), 100)), f"fold_bias_into_next_conv: {CANCELS}"
    ),
    chain=Example(lambda n, x: n.add(n.mul(n.sub(x, 1e5), 0.3), 2), f"merge_arithmetic: {CANCELS}"),
    across_sum=Example(
        lambda n, x: n.sub(n.add(n.conv(x, padding="same"), x), 1e6),
        f"fold_bias_across_sum: {CANCELS}",
    ),
    audio=Example(
        lambda n, x: n.conv(n.mul(x, 2**-18)), f"fold_scale_into_next_conv: {UNDERFLOWS}"
    ),
    one_feature=Example(
        lambda n, x: n.fc(n.mul(x, [1e-6, 1, 1, 1])), f"fold_scale_into_next_fc: {UNDERFLOWS}"
    ),
    small_result=Example(
        lambda n, x: n.mul(n.conv(x), 2**-18), f"fold_scale_into_conv: {UNDERFLOWS}"
    ),
    small_factors=Example(
        lambda n, x: n.mul(n.mul(x, 1e-3), 1e-3), f"merge_arithmetic: {UNDERFLOWS}"
    ),
    large_factors=Example(lambda n, x: n.mul(n.mul(x, 1e3), 1e3), f"merge_arithmetic: {OVERFLOWS}"),
    large_weights=Example(
        lambda n, x: n.fc(n.mul(x, 6.5e4)), f"fold_scale_into_next_fc: {OVERFLOWS}"
    ),
)
def test_a_fold_that_loses_digits_is_declined(example):
    example.assert_gives_its_reason()


@table(
    pixels=Example(lambda n, x: n.conv(n.div(n.sub(x, 127.5), 127.5)), "CONV_2D"),
    dead_channel=Example(lambda n, x: n.mul(n.conv(x), [1e-7, 1, 2, 1]), "CONV_2D"),
)
def test_an_ordinary_fold_stays(example):
    example.assert_leaves_its_ops()


@pytest.mark.parametrize("rounded", [lambda n, x: n.cast(x, "int32"), lambda n, x: n.floor(x)])
def test_rounding_that_reaches_an_integer_is_lossy(rounded):
    net = Net(shape=(1, 256))
    y = rounded(net, net.mul(net.add(net.sub(net.div(net.x, 127.5), 1), 1), 127.5))
    pixels = np.arange(256, dtype=np.float32)[None]
    assert "--lossy allows it" in declined(net, y, inputs=[pixels])
