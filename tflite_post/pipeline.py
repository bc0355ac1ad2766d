"""read -> edit the interface -> rewrite to a fixed point -> write."""

from __future__ import annotations

from typing import NamedTuple

from tflite_post.analysis.inference import analyze, declare_new_shapes
from tflite_post.analysis.targets import Target
from tflite_post.edits import names
from tflite_post.edits.io_types import set_io_types
from tflite_post.edits.larq import strip_lce_dequantize
from tflite_post.edits.upkeep import Upkeep, frozen_reason, is_sealed
from tflite_post.format import Image, read, write
from tflite_post.options import Options
from tflite_post.report import Report, Summary
from tflite_post.rewrite.driver import Log, Policy, rewrite
from tflite_post.validate import Lineage

_SLACK = 128


class Outcome(NamedTuple):
    image: Image
    report: Report
    lineages: list[Lineage]


def transform(original: Image, options: Options) -> Outcome:
    """Never worse: a result that grows unasked is made again more strictly, or given up."""
    for slack in (_SLACK, 0):
        outcome, was_asked = _attempt(original, options, slack)
        if was_asked or len(outcome.image) <= len(original):
            return outcome
    before, log = outcome.report.before, Log()
    notes = ["The file is left as it was: any rewrite would make it larger."]
    return Outcome(original, Report(before, before, log, notes, options.explain), [])


def _attempt(original: Image, options: Options, slack: int) -> tuple[Outcome, bool]:
    """The outcome, and whether it holds an edit that the user asked for."""
    model = read(original.view)
    originals = {graph: number for number, graph in enumerate(model.graphs)}
    for graph in model.graphs:
        graph.sort()
    analyze(model)
    before, upkeep, frozen, log = (
        Summary.of(model, len(original)),
        Upkeep(model),
        frozen_reason(model),
        Log(),
    )

    target = Target(model, options.target)
    policy = Policy(target, options.lossy, options.disabled, options.explain, slack)
    rules = () if frozen else options.catalogue

    rewrite(model, rules, policy, log)
    # Types come after the rules, which may have removed a reader that stood in the way.
    edits = model.edits
    notes = set_io_types(model, options.types, options.strip_io, frozen)
    notes += strip_lce_dequantize(model) if options.strip_lce_dequantize else []
    if was_asked := model.edits > edits:
        rewrite(model, rules, policy, log)
    if frozen:
        kept = "Every byte stays as it is" if is_sealed(model) else "The graph and memory plan stay"
        notes.append(f"{kept}: {frozen}.")
    notes += upkeep.finish()
    for graph in (graph for graph in model.graphs if graph.edits):
        declare_new_shapes(graph)
        names.name_new_tensors(graph)
    if options.strip_names:
        names.strip_names(model)

    stays = frozen and (is_sealed(model) or not options.strip_names)
    image = original if stays else write(model)
    report = Report(before, Summary.of(model, len(image)), log, notes, options.explain)
    lineages = [
        Lineage(originals[graph], [t.origin for t in graph.tensors()], log.touched.get(graph, {}))
        for graph in model.graphs * options.validate
    ]
    return Outcome(image, report, lineages), was_asked
