"""A rule's parameters as its pattern."""

from __future__ import annotations

import functools

import pytest

from tests import oracle
from tests.nets import Net
from tests.rewrite.test_engine import Abs, apply
from tflite_post import views
from tflite_post.ir import Op
from tflite_post.rewrite import Fidelity, Trail, rule


@rule(Fidelity.EXACT)
def merge_far_abs(first: Abs, trail: Trail[views.Transpose | views.Reshape], last: Abs):
    return last.x


@pytest.mark.parametrize(("moves", "left"), [(0, 1), (1, 1), (8, 1), (9, 2)])
def test_a_trail_passes_up_to_eight_steps(moves, left):
    net = Net(shape=(2, 3))
    y = net.abs(net.x)
    for step in range(moves):
        y = net.reshape(y, [2, 3]) if step % 2 else net.transpose(y, [1, 0])
    result = apply(net.bytes(net.abs(y)), merge_far_abs)
    assert oracle.op_names(result).count("ABS") == left


def test_a_trail_passes_nothing_else():
    net = Net(shape=(2, 3))
    model = net.bytes(net.abs(net.transpose(net.sin(net.abs(net.x)), [1, 0])))
    assert oracle.op_names(apply(model, merge_far_abs)).count("ABS") == 2


def test_a_pattern_cannot_end_in_a_trail():
    def open_ended(first: Abs, trail: Trail[Abs]): ...

    with pytest.raises(TypeError, match="last parameter of open_ended"):
        rule(Fidelity.EXACT)(open_ended)


def test_annotations_may_be_dotted_quoted_or_classes():
    def dotted(clamp: views.Clamp, site: "Abs"):  # noqa: UP037
        return site.x

    def classes(clamp, site):
        return site.x

    classes.__annotations__ = {"clamp": views.Clamp, "site": Abs}
    net = Net()
    model = net.bytes(net.abs(net.relu(net.x)))
    for function in (dotted, classes):
        assert oracle.op_names(apply(model, rule(Fidelity.EXACT)(function))) == ["RELU"]


def test_a_parameter_that_is_no_view_is_named():
    def bare(site): ...

    def typed(site: Op): ...

    def unknown(site: Missing): ...  # noqa: F821

    for function in (bare, typed, unknown):
        with pytest.raises(TypeError, match=f"'site' of {function.__name__}"):
            rule(Fidelity.EXACT)(function)


def test_a_rule_may_be_wrapped_by_another_decorator():
    calls = []

    def counted(function):
        @functools.wraps(function)
        def wrapper(*views):
            calls.append(views)
            return function(*views)

        return wrapper

    @rule(Fidelity.EXACT)
    @counted
    def merge_abs(first: Abs, last: Abs):
        return last.x

    net = Net()
    assert oracle.op_names(apply(net.bytes(net.abs(net.abs(net.x))), merge_abs)) == ["ABS"]
    assert calls


def test_the_return_type_need_not_be_imported():
    def typed(last: Abs) -> Missing: ...  # noqa: F821

    assert rule(Fidelity.EXACT)(typed).pattern.root is Abs
