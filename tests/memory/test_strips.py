import pytest

from tests import oracle
from tests.memory.models import has_plan, random_model, shrunk
from tests.nets import Net
from tflite_post.rules import RULES

TARGETS = [{}, {"target": "micro"}]
NO_RULES = [rule.name for rule in RULES]  # some of them round


def is_split(result):
    return any(name == "strips" for name, _, _ in result.report.fired)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_random_models_keep_every_bit(first_seed, target):
    options = {"min_arena": True, "no_validate": True, "skip": NO_RULES, **target}
    results = [shrunk(random_model(first_seed + n), **options) for n in range(20)]
    assert {result.report.fidelity for result in results} == {"exact"}
    assert sum(map(is_split, results)) >= 5
    assert any(map(has_plan, results)) == bool(target)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_a_float_convolution_stays_whole(dtype):
    net = Net(dtype, (1, 40, 21, 3))
    y = net.conv(net.conv(net.x, 32), 3, 1)
    result = shrunk(net.bytes(y), min_arena=True)
    assert (oracle.op_names(result).count("CONV_2D") == 2) == (dtype == "float32")


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_more_strips_than_one_concatenation_takes(target):
    net = Net("int8", (1, 224, 64, 1))
    result = shrunk(net.bytes(net.conv(net.conv(net.x, 64, 1), 1, 1)), min_arena=True, **target)
    assert oracle.op_names(result).count("CONV_2D") > 2 * 10
