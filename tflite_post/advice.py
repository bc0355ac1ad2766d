"""Which options would help a model. Most are found by trying them."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_post.analysis.inference import analyze
from tflite_post.analysis.targets import Target
from tflite_post.edits.ports import ports
from tflite_post.edits.upkeep import frozen_reason
from tflite_post.ir import Model, Op, is_static
from tflite_post.memory.lifetimes import profile
from tflite_post.report.inspection import Inspection
from tflite_post.rewrite.driver import Log, Policy, rewrite
from tflite_post.rules import RULES

_WORTH_A_WORD = 0.02


def advise(model: Model, inspection: Inspection) -> Iterator[str]:
    """It rewrites `model` on the way."""
    if frozen := frozen_reason(model):
        yield f"Nothing: {frozen}."
        return
    inputs, outputs = ([port.tensor for port in ports(model, side)] for side in ("input", "output"))
    first = [op for tensor in inputs for op in tensor.readers if isinstance(op, Op)]
    last = [tensor.producer for tensor in outputs if tensor.producer]
    yield from _rewrites(model)
    if any(
        op.kind in ("QUANTIZE", "DEQUANTIZE") and not op.input(0).is_constant
        for op in (*first, *last)
        if op.operands
    ):
        yield "--strip-io removes the conversions at the edge."
    if any((tensor.shape or ())[:1] == (-1,) for tensor in inputs):
        yield "--batch 1 makes the batch static, which delegates and compilers prefer."
    if not all(is_static((tensor.shape or ())[1:]) for tensor in inputs):
        yield "--input-shape makes the other sizes static."
    for side, ops in (("input", first), ("output", last)):
        if any(op.kind == "TRANSPOSE" for op in ops):
            yield f"--drop-{side}-transpose hands the TRANSPOSE at the {side} to the caller."
    if (names := inspection.bytes.get("names", 0)) > _WORTH_A_WORD * inspection.summary.size:
        yield f"--strip-names saves up to {names:,} bytes."
    live = sorted(profile(model.graphs[0])) or [0]
    if not inspection.rejected["TFLite Micro"] and live[-1] > 2 * live[len(live) // 2]:
        yield "--min-arena may lower the RAM that it needs: a few ops hold the peak."


def _rewrites(model: Model) -> Iterator[str]:
    """Each step adds to the one before it."""
    steps = (
        ("optimize", "portable", False),
        ("--target litert", "litert", False),
        ("--lossy", "litert", True),
    )
    analyze(model)
    for step, (option, target, lossy) in enumerate(steps):
        before, log = sum(len(graph.ops) for graph in model.graphs), Log()
        rewrite(model, RULES, Policy(Target(model, target), lossy), log)
        if gone := before - sum(len(graph.ops) for graph in model.graphs):
            yield f"{option} removes {gone:,} {'more ' * bool(step)}op{'s' * (gone > 1)}."
        if not any("--" in refusal.reason for _, refusal in log.declined):
            return
