"""read -> passes -> write. The check and the report follow in `api`."""

from collections.abc import Mapping
from typing import NamedTuple

from tflite_post.analysis.compiled import is_sealed
from tflite_post.format import ModelBytes, write
from tflite_post.options import OptimizeOptions
from tflite_post.passes.interface import edits, names
from tflite_post.passes.legalize import LOWERINGS
from tflite_post.passes.legalize.legalizer import VERSION_RULE, correct_version, legalize
from tflite_post.passes.memory.arena import STRIPS_RULE, ArenaReport, plan_memory, require_fit
from tflite_post.passes.rewriting import simplify, tune
from tflite_post.passes.simplify import RULES
from tflite_post.passes.state import State
from tflite_post.report import Report, Summary
from tflite_post.request import Request
from tflite_post.rewrite import DeclinedError, Fidelity, Rule
from tflite_post.rewrite.cost import Cost, Goal
from tflite_post.rewrite.log import Site
from tflite_post.validate import Lineage

PASSES = (
    # These take names and shapes, and so come first, to see the model as it was given.
    edits.keep_signature,
    edits.pin_shapes,
    edits.choose_ends,
    edits.check_shapes,
    edits.drop_ends,
    simplify,
    # The rules may have removed what stood in the way of these, and then get another turn.
    edits.set_types,
    correct_version,
    legalize,
    simplify,
    tune,
    edits.store_shapes,
    plan_memory,
    edits.rename,  # last, so that every other option goes by the names in the file
)
CATALOGUE = (*RULES, VERSION_RULE, *LOWERINGS, STRIPS_RULE)
"""What `rules` lists."""


class Outcome(NamedTuple):
    file: ModelBytes
    report: Report
    lineages: list[Lineage]
    sites: list[Site]  # of the engine's rewrites


def parse(options: OptimizeOptions) -> Request:
    # The other passes run only on request, or keep the result right.
    optional = [Rule(step.run, Fidelity.EXACT, step.name) for step in (simplify, tune)]
    return Request(options, RULES, (*CATALOGUE, *optional))


def transform(original: ModelBytes, request: Request, vetoes: Mapping[Site, str]) -> Outcome:
    """`vetoes` has the rewrites to leave out, each with the reason."""
    state = State(original, request, vetoes)
    before = Summary.of(state.model, len(original))
    for step in PASSES:
        state.run(step)
    file = _written(state)
    after = Summary.of(state.model, len(file))
    report = Report(before, after, state.log, state.notes, request.options.explain)
    report.arena = ArenaReport.of(original, file) if request.budget else None
    outcome = Outcome(file, report, _lineages(state), state.log.sites)
    if not state.fulfilled and (objection := _objection(state, report)):
        report.keep_original(f"The file is left as it was. Written anew, {objection}.")
        outcome = Outcome(original, report, [], [])
    if report.arena:
        require_fit(state, report.arena)
    return outcome


def _written(state: State) -> ModelBytes:
    model, strips_names = state.model, state.options.strip_names
    state.notes += state.metadata.finish(bool(state.edited))
    for graph in state.edited:
        names.name_new_tensors(graph)
    if strips_names:
        names.strip_names(model)
    is_copied = is_sealed(model) or (state.frozen and not (strips_names or state.fulfilled))
    if state.frozen:
        kept = "Every byte stays" if is_copied else "The graph and the memory plan stay"
        state.notes.append(f"{kept}, since {state.frozen}.")
    return state.original if is_copied else write(model)


def _objection(state: State, report: Report) -> str | None:
    """How the written file is worse than the original. Less arena or time is worth bytes."""
    arenas = (report.arena.before, report.arena.after) if report.arena else (0, 0)
    before = Cost(time=state.ceiling.cost.time, arena=arenas[0], bytes=report.before.size)
    after = Cost(time=state.ceiling.time(), arena=arenas[1], bytes=report.after.size)
    try:
        Goal(["arena", "time"]).gain(before, after)
    except DeclinedError as objection:
        return str(objection)
    return None


def _lineages(state: State) -> list[Lineage]:
    touched = state.log.touched
    return [
        Lineage.of(graph, graph.origin or 0, touched.get(graph, {}), state.shapes.of(graph))
        for graph in (state.model.graphs if state.options.validate else ())
    ]
