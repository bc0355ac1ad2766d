"""read -> edit the interface -> rewrite -> fit the target -> plan memory -> write."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tflite_post.analysis.in_place import overwrites
from tflite_post.analysis.inference import analyze, declare_new_shapes
from tflite_post.analysis.targets import Target
from tflite_post.edits import cuts, handover, names
from tflite_post.edits.fitting import Fitter
from tflite_post.edits.io_types import set_io_types
from tflite_post.edits.larq import strip_lce_dequantize
from tflite_post.edits.shapes import Pins
from tflite_post.edits.upkeep import Upkeep, frozen_reason, is_sealed
from tflite_post.errors import RequestError
from tflite_post.format import Image, read, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.options import Options
from tflite_post.report import Report, Summary
from tflite_post.rewrite.driver import Log, Policy, rewrite
from tflite_post.validate import Lineage

_SLACKS = ((128,), (0, 128), (0,), ())  # for each attempt, those of its rounds of rewriting
_MORE_RAM = "need a larger arena on TFLite Micro"
_MARGINS = (0, 8, 1 << 32, 0)


class Outcome(NamedTuple):
    image: Image
    report: Report
    lineages: list[Lineage]


def transform(original: Image, options: Options) -> Outcome:
    """Never worse: a result that grows unasked is made again more strictly, or given up."""
    first, worse = None, None
    for slacks in _SLACKS:
        if worse == _MORE_RAM and slacks:
            continue  # a stricter count of bytes would not help
        run = _safe_run(original, options, slacks)
        outcome = run.write()
        if first and not slacks:
            outcome.report.decline_all(first.report, f"the rewrites would {worse}")
        if not (worse := run.how_worse(outcome)):
            break
        first = first or outcome
    else:
        outcome.report.keep_original(f"The file is left as it was: writing it anew would {worse}.")
        outcome = Outcome(original, outcome.report, [])
    if run.arena and outcome.report.arena:
        run.arena.require_fit(outcome.report.arena)
    return outcome


def _safe_run(original: Image, options: Options, slacks: Sequence[int]) -> _Run:
    """Where LiteRT's planner would spoil the result, spare ever more of the ops around it."""
    spared: dict[int, set[int]] = {}
    for margin in _MARGINS:
        run = _Run(original, options, slacks, spared)
        run.edit()
        if not (faults := run.new_overwrites()):
            break
        for number, origins in faults:
            first, last = (
                max(min(origins) - margin, 0),
                min(max(origins) + margin, run.before.ops.total()),
            )
            spared.setdefault(number, set()).update(range(first, last + 1))
    return run


class _Run:
    def __init__(
        self,
        original: Image,
        options: Options,
        slacks: Sequence[int],
        spared: Mapping[int, Collection[int]],
    ) -> None:
        self.original, self.options, self.slacks = original, options, slacks
        self.model = model = read(original.view)
        self.numbers = {graph: number for number, graph in enumerate(model.graphs)}
        for graph in model.graphs:
            graph.sort()
        analyze(model)
        self.before, self.frozen = Summary.of(model, len(original)), frozen_reason(model)
        self.old_overwrites = {
            (g, chain[0].origin) for g in model.graphs for chain in overwrites(g)
        }
        self.upkeep, self.pins, self.log = Upkeep(model), Pins(model), Log()
        self.arena = None
        if options.budget or model.get_metadata(MEMORY_PLAN) is not None:
            from tflite_post.arena import Arena  # most runs need no planner

            self.arena = Arena(model, original, options.budget)
        self.target = Target(
            model, options.target, options.runtime_release, options.explicit_broadcast
        )
        self.policy = Policy(
            self.target,
            options.lossy,
            options.disabled,
            options.explain,
            spared={model.graphs[number]: origins for number, origins in spared.items()},
        )
        self.notes: list[str] = []
        self.was_asked = False  # whether it holds an edit that may cost bytes

    def edit(self) -> None:
        model, options = self.model, self.options
        fitter = Fitter(model, self.target, options.lossy, self.log)
        self.ask(self.edit_interface())
        self.rewrite()
        # These come after the rules, which may remove what stands in their way.
        if self.ask(self.edit_types(), fitter.fit(may_edit=not self.frozen)):
            self.rewrite()
        if options.explicit_broadcast and self.ask(fitter.make_broadcasts_explicit()):
            self.rewrite()
        self.notes += self.pins.declare()
        for graph in (graph for graph in model.graphs if graph.edits):
            declare_new_shapes(graph)
        if self.arena and not self.frozen:
            self.notes += self.arena.plan(self.target, self.log, may_reorder=not self.policy.spared)
        self.rename()

    def new_overwrites(self) -> list[tuple[int, list[int]]]:
        """Each as the number of a graph, and those of the ops involved."""
        return [
            (self.numbers[graph], [op.origin or 0 for op in chain])
            for graph in self.model.graphs
            for chain in (overwrites(graph) if graph.edits else ())
            if (graph, chain[0].origin) not in self.old_overwrites
        ]

    def how_worse(self, outcome: Outcome) -> str | None:
        if self.was_asked:
            return None
        if (arena := outcome.report.arena) and arena.after != arena.before:
            return _MORE_RAM if arena.after > arena.before else None
        if self.arena and self.arena.has_outgrown_plan and self.options.target != "litert":
            return _MORE_RAM
        return "make it larger" if len(outcome.image) > len(self.original) else None

    def ask(self, *edits: Iterable[str]) -> bool:
        """Make edits that the user asked for, and say whether they changed anything."""
        before = self.model.edits
        for edit in edits:
            self.notes += edit
        has_changed = self.model.edits != before
        if has_changed and self.frozen:
            raise RequestError(
                f"the graph cannot be edited: {self.frozen}. Edit it before that step."
            )
        self.was_asked |= has_changed
        return has_changed

    def edit_interface(self) -> Iterator[str]:
        model, options = self.model, self.options
        if options.signature is not None:
            yield from cuts.keep_signature(model, options.signature)
        if options.drop_input_transpose:
            yield from handover.drop_input_transposes(model, self.log)
        if options.batch or options.input_shapes:
            yield from self.pins.pin(options.batch, options.input_shapes)
        if options.target == "micro" and not self.frozen:
            yield from self.pins.pin_to_stored()
        if options.input_names or options.output_names:
            yield from cuts.choose_ends(model, options.input_names, options.output_names)
        self.pins.require_consistent()
        if options.drop_preprocessing:
            yield from handover.drop_preprocessing(model, self.upkeep.descriptions)
        if options.drop_output_transpose:
            yield from handover.drop_output_transposes(model, self.log)

    def rewrite(self) -> None:
        for slack in () if self.frozen else self.slacks:
            rewrite(self.model, self.options.catalogue, self.policy._replace(slack=slack), self.log)

    def edit_types(self) -> Iterator[str]:
        yield from set_io_types(self.model, self.options.types, self.options.strip_io, self.frozen)
        if self.options.strip_lce_dequantize:
            yield from strip_lce_dequantize(self.model)

    def rename(self) -> None:
        """Last, so that every other option goes by the names in the file."""
        model, options = self.model, self.options
        if options.signature_names or options.new_names:
            if is_sealed(model):
                raise RequestError(f"no name can change, since {self.frozen}.")
            names.rename(model, options.new_names, options.signature_names)
            self.was_asked = True

    def write(self) -> Outcome:
        model, options, log = self.model, self.options, self.log
        self.notes += self.upkeep.finish()
        for graph in (graph for graph in model.graphs if graph.edits):
            names.name_new_tensors(graph)
        if options.strip_names:
            names.strip_names(model)
        is_copied = is_sealed(model) or (
            self.frozen and not (options.strip_names or self.was_asked)
        )
        if self.frozen:
            kept = "Every byte stays" if is_copied else "The graph and the memory plan stay"
            self.notes.append(f"{kept}, since {self.frozen}.")
        image = self.original if is_copied else write(model)
        report = Report(
            self.before, Summary.of(model, len(image)), log, self.notes, options.explain
        )
        report.arena = self.arena.report(image) if self.arena else None
        lineages = [
            Lineage.of(
                graph,
                self.numbers[graph],
                log.touched.get(graph, {}),
                self.pins.shapes.get(graph, {}),
            )
            for graph in model.graphs * options.validate
        ]
        return Outcome(image, report, lineages)
