"""A short run of the fuzzer, and one case of each kind of fault that it has found."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.mutations import is_accepted, mutant
from tests.nets import Net
from tflite_post.ir import Buffer, DType, Quant


def test_a_damaged_model_gives_a_result_or_a_clear_refusal():
    accepted = sum(is_accepted(*mutant(seed)) for seed in range(1500))
    assert 500 < accepted < 1000


def quant(scales, zero_points, axis=0):
    return Quant(np.float32(scales).tobytes(), np.int64(zero_points).tobytes(), axis)


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("op", "inputs", lambda op: (None, *op.inputs[1:])),
        ("op", "inputs", lambda op: (op.inputs[0], None, op.inputs[2])),
        ("out", "data", lambda _: Buffer(bytes(64))),
        ("out", "quant", lambda _: quant([0.1], [128])),
        ("out", "quant", lambda _: quant([np.nan], [0])),
        ("weights", "quant", lambda _: quant([0.1] * 4, [0] * 3)),
        ("weights", "quant", lambda _: quant([0.1] * 4, [0] * 4, axis=1)),
        ("weights", "quant", lambda _: quant([0.1] * 4, [0] * 4, axis=-1)),
        ("weights", "dtype", lambda _: DType.FLOAT8_E5M2),
    ],
)
def test_a_malformed_op_is_left_alone(part, field, value):
    net = Net("int8", (1, 3))
    op = net.fc(net.x, 4).producer
    out = net.relu(op.out)

    def ops():
        return oracle.op_names(tflite_post.optimize(net.bytes(out), validate=False))

    assert ops() == ["FULLY_CONNECTED"]
    damaged = {"op": op, "out": op.out, "weights": op.inputs[1]}[part]
    setattr(damaged, field, value(damaged))
    assert ops() == ["FULLY_CONNECTED", "RELU"]


def test_a_pad_of_packed_integers_is_no_traceback():
    assert is_accepted(*mutant(3731))
