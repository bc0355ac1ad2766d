"""What --min-arena and --max-arena promise."""

import re
import subprocess
import sys

import pytest

import tflite_post
from tests import oracle
from tests.memory.models import bottlenecks, has_plan, random_model, shrunk
from tests.nets import Net
from tflite_post.errors import RequestError
from tflite_post.format import read, write
from tflite_post.ir import Op, Options
from tflite_post.passes.simplify import RULES

TARGETS = [{}, {"target": "micro"}]
WITHOUT_THE_EXTRA = """
import sys
sys.modules["tflite_micro"] = None
from tflite_post.cli import main
sys.exit(main(sys.argv[1:]))
"""


def least_named(model, **options):
    with pytest.raises(RequestError) as failure:
        tflite_post.optimize(model, max_arena=1, **options)
    return int(re.search(r"reach is ([\d,]+) bytes", str(failure.value))[1].replace(",", ""))


def extra_macs(result):
    return result.report.arena.macs_after / result.report.arena.macs_before - 1


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_the_least_that_a_failure_names_can_be_had(seed, target):
    model, options = random_model(seed), {"no_validate": True, **target}
    least = least_named(model, **options)
    assert tflite_post.optimize(model, max_arena=least, **options).report.arena.after <= least


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_more_room_costs_less_down_to_nothing(target):
    model = bottlenecks()
    whole = shrunk(model, max_arena="1m", **target).report.arena.before
    limits = [whole, whole * 3 // 4, whole // 2]
    results = [shrunk(model, max_arena=limit, **target) for limit in limits]
    assert all(r.report.arena.after <= limit for r, limit in zip(results, limits, strict=True))
    assert oracle.op_names(results[0]) == oracle.op_names(model)
    assert 0 < extra_macs(results[1]) < extra_macs(results[2])


@pytest.mark.parametrize("margin", ["50k", "50%"])
def test_the_margin_stays_free(margin):
    result = shrunk(bottlenecks(), max_arena="100k", arena_margin=margin)
    assert result.report.arena.after <= 50 * 1024 < result.report.arena.before


def test_arithmetic_stays_within_its_limit():
    model = bottlenecks()
    results = {p: shrunk(model, min_arena=True, max_extra_macs=p) for p in (0, 3, 25)}
    assert all(extra_macs(result) <= percent / 100 for percent, result in results.items())
    assert results[25].report.arena.after < results[3].report.arena.after
    assert least_named(model, max_extra_macs=3) > least_named(model)


def test_without_the_extra_the_arena_is_a_close_estimate(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(bottlenecks())
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, "optimize", path, "-o", path]
    done = subprocess.run([*command, "--max-arena", "56k"], capture_output=True, text=True)
    assert "was estimated" in " ".join(done.stdout.split()), done.stderr
    report = tflite_post.optimize(path, max_arena="1m").report
    assert "was measured" in str(report)
    assert report.arena.before < 1.02 * 56 * 1024


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_a_second_run_keeps_what_the_first_won(seed, target):
    model = bottlenecks() if seed is None else random_model(seed)
    first = tflite_post.optimize(model, min_arena=True, **target)
    shrunk(bytes(first), min_arena=True, **target)
    shrunk(bytes(first), max_arena=first.report.arena.after, **target)


def test_a_plan_that_fits_is_kept():
    planned = shrunk(bottlenecks(), min_arena=True, target="micro")
    every_rule = [rule.name for rule in RULES]
    assert has_plan(planned)
    assert bytes(shrunk(bytes(planned), max_arena="1m", skip=every_rule)) == bytes(planned)


def test_uint8_is_not_sliced():
    model = bottlenecks("uint8")
    result = tflite_post.optimize(model, min_arena=True)
    assert oracle.op_names(result) == oracle.op_names(model)
    assert not result.report.arena.after_is_measured


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("layers", [0, 1])
def test_nothing_to_split(layers, target):
    net = Net("int8", (1, 16))
    model = net.bytes(net.fc(net.x) if layers else net.x)
    result = tflite_post.optimize(model, min_arena=True, **target)
    assert oracle.op_names(result) == oracle.op_names(model)
    assert result.report.arena.after == result.report.arena.before


def test_several_subgraphs_get_strips_but_no_plan():
    model = read(bottlenecks())
    main = model.graphs[0]
    y = main.outputs[0]
    for kind in ("RELU", "RELU6"):
        branch = Net("int8", y.shape, (y.quant.scale, y.quant.zero_point))
        model.graphs += branch.model(branch.op(kind, branch.x)).graphs
    flag, out = Net("bool", (1,)).x, y.like(y.shape)
    flag.name, out.name = "flag", "out"
    main.inputs.append(flag)
    branches = dict(
        zip(("then_subgraph_index", "else_subgraph_index"), model.graphs[1:], strict=True)
    )
    options = Options("IfOptions", branches, tuple(branches.values()))
    main.add(Op("IF", [flag, y], [out], options))
    main.set_outputs([out])
    result = shrunk(bytes(write(model)), min_arena=True, target="micro")
    assert result.report.arena.after < result.report.arena.before / 2
    assert not has_plan(result)


def test_strips_can_be_skipped():
    model = bottlenecks()
    assert "strips" in [name for name, _, _ in shrunk(model, min_arena=True).report.fired]
    result = shrunk(model, min_arena=True, skip="strips")
    assert oracle.op_names(result) == oracle.op_names(model)
