"""A target from outside the package is lowered for and tuned like ours."""

import pytest

import tflite_post
from tests import oracle
from tests.nets import Net
from tflite_post.rewrite import Fidelity, View, emit, rule
from tflite_post.targets import Requirement, Target

TOY = Target(
    "toy",
    requirements=[Requirement("Toy", lambda op: "no kernel" if op.kind == "HARD_SWISH" else None)],
    time=lambda op: 10 if op.kind in ("TILE", "SQUARE") else 1,
)


class Square(View):
    kinds = ("SQUARE",)


@rule(Fidelity.EXACT)
def square_by_mul(square: Square):
    """square(x)  =>  x * x"""
    return emit("MUL", square.x, square.x)


def ops_for(build, target=TOY, **options):
    net = Net("float32")
    original = net.bytes(build(net, net.x))
    result = tflite_post.optimize(original, target=target, **options)
    assert result.report.check.verdict in ("identical", "within tolerance")
    oracle.assert_same_outputs(original, result, result.report.fidelity)
    return " ".join(oracle.op_names(result))


def swish_and_tile(net, x):
    return net.tile(net.hard_swish(x), [1, 1, 1, 2])


def test_the_unsupported_op_is_lowered_and_the_slow_one_is_tuned():
    assert ops_for(swish_and_tile) == "ADD MUL MUL CONCATENATION"


def test_without_a_time_nothing_is_tuned():
    assert ops_for(swish_and_tile, TOY._replace(time=None)) == "ADD MUL MUL TILE"


def test_a_speed_up_may_add_ops_but_no_time():
    def tile(net, x):
        return net.tile(x, [1, 2, 2, 2])

    assert ops_for(tile) == "CONCATENATION CONCATENATION CONCATENATION"
    assert ops_for(tile, TOY._replace(time=lambda op: 2 if op.kind == "TILE" else 1)) == "TILE"


def test_a_target_brings_rules_of_its_own():
    target = TOY._replace(rules=[square_by_mul])
    assert ops_for(lambda net, x: net.square(x), target) == "MUL"
    assert ops_for(lambda net, x: net.square(x), target, skip="square_by_mul") == "SQUARE"


@pytest.mark.parametrize("name", ["tile_by_concatenation", "tune"])
def test_a_speed_up_can_be_skipped(name):
    assert ops_for(swish_and_tile, skip=name) == "ADD MUL MUL TILE"


def test_a_skipped_lowering_leaves_the_op_unsupported():
    with pytest.raises(tflite_post.RequestError, match=r"does not fit Toy.*HARD_SWISH"):
        ops_for(swish_and_tile, skip="spell_out_hard_swish")
