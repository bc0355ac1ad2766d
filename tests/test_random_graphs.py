"""Every promise holds on random graphs. `scripts/measure random_graphs` tries many more."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from tests.nets import Net
from tests.random_graphs import random_case, random_fitting_case
from tests.rewrite.promises import check, check_fitting
from tflite_post import RequestError
from tflite_post.ir import Tensor
from tflite_post.passes.simplify import RULES
from tflite_post.rewrite import Fidelity, View, redo, rule
from tflite_post.targets import TARGETS
from tflite_post.targets.cpu import BUILTIN_KERNELS, XNNPACK

SEEDS = range(1000)
FITTING_SEEDS = range(400)


@cache
def report_on(seed):
    """Some rules seldom suit a GPU, so a part of the graphs is rewritten as if there were none."""
    on_cpu = {name: t._replace(devices=(BUILTIN_KERNELS, XNNPACK)) for name, t in TARGETS.items()}
    with patch.dict(TARGETS, {} if seed % 3 else on_cpu):
        return check(*random_case(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_keeps_every_promise(seed):
    report_on(seed)


def test_nearly_all_graphs_run_and_nearly_all_rules_fire():
    reports = [report for report in map(report_on, SEEDS) if report is not None]
    builtin = {rule.name for rule in RULES if rule.family not in ("flex", "larq")}
    idle = builtin - {name for r in reports for name, _, _ in r.fired}
    assert len(reports) > 0.95 * len(SEEDS)
    assert len(idle) < 0.1 * len(builtin), idle


@cache
def fitting_of(seed):
    return check_fitting(*random_fitting_case(seed))


@pytest.mark.parametrize("seed", FITTING_SEEDS)
def test_a_random_graph_is_fitted_or_refused_with_a_list(seed):
    fitting_of(seed)


def test_most_graphs_can_be_fitted():
    outcomes = [*map(fitting_of, FITTING_SEEDS)]
    failures = sum(outcome is None or isinstance(outcome, RequestError) for outcome in outcomes)
    assert failures < 0.25 * len(outcomes)


def test_a_seed_always_gives_the_same_graph():
    assert [*map(random_case, range(20))] == [*map(random_case, range(20))]


class Product(View):
    kinds = ("MUL",)


@pytest.mark.parametrize(
    ("dtype", "fidelity", "error"),
    [
        ("float32", Fidelity.EXACT, 2e-7),
        ("float32", Fidelity.ROUNDING, 1e-4),
        ("float32", Fidelity.LOSSY, 1e-4),
        ("int8", Fidelity.LOSSY, -0.2),
    ],
)
def test_the_plain_comparison_catches_a_slightly_wrong_rule(dtype, fidelity, error):
    net = Net(dtype)
    y = net.pool(net.mul(net.x, 0.75))
    factor = y.producer.input(0).producer.input(1)
    factor.name = "a name that leaves room for the next"

    @rule(fidelity)
    def wrong(product: Product):
        old = product.op.input(1)
        value = np.asarray(old.value * (1 + error), old.value.dtype)
        is_first = old.name == factor.name
        return redo(product.op, {1: Tensor.constant(value, old.quant)}) if is_first else None

    options = {"target": "litert", "lossy": True, "rules": [wrong], "validate": False}
    with pytest.raises(AssertionError, match="builtin: output 0"):
        check(net.bytes(y), options)
