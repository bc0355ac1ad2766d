"""read -> edit the interface -> rewrite -> fit the target -> plan memory -> write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tflite_post.analysis.inference import analyze, declare_new_shapes
from tflite_post.errors import RequestError
from tflite_post.format import ModelBytes, read, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.options import Options
from tflite_post.passes.ceiling import Ceiling
from tflite_post.passes.interface import cuts, dropping, names
from tflite_post.passes.interface.io_types import set_io_types
from tflite_post.passes.interface.larq import strip_lce_dequantize
from tflite_post.passes.interface.static_shapes import StaticShapes
from tflite_post.passes.legalize.legalizer import Legalizer
from tflite_post.passes.metadata import MetadataUpdate, frozen_reason, is_sealed
from tflite_post.passes.rewriting import Simplifier
from tflite_post.report import Report, Summary
from tflite_post.rewrite.engine import Log, Policy, Site
from tflite_post.targets.target import Target
from tflite_post.validate import Lineage

_MORE_BYTES = "make it larger"
_MORE_RAM = "need a larger arena on TFLite Micro"


class Outcome(NamedTuple):
    image: ModelBytes
    report: Report
    lineages: list[Lineage]
    sites: list[Site]  # of the rules' rewrites


def transform(original: ModelBytes, options: Options, vetoes: Mapping[Site, str]) -> Outcome:
    """`vetoes` has the rewrites to leave out, each with the reason."""
    run = _Run(original, options, vetoes).edit()
    outcome = run.write()
    if harm := run.harm(outcome.report):
        outcome.report.keep_original(f"The file is left as it was: writing it anew would {harm}.")
        outcome = Outcome(original, outcome.report, [], [])
    if run.arena and outcome.report.arena:
        run.arena.require_fit(outcome.report.arena)
    return outcome


class _Run:
    def __init__(self, original: ModelBytes, options: Options, vetoes: Mapping[Site, str]) -> None:
        self.original, self.options, self.vetoes = original, options, vetoes
        self.model = model = read(original.view)
        for graph in model.graphs:
            graph.sort()
        analyze(model)
        self.before, self.frozen = Summary.of(model, len(original)), frozen_reason(model)
        self.metadata, self.pins, self.log = MetadataUpdate(model), StaticShapes(model), Log()
        self.target = self.present_target()
        self.ceiling = Ceiling(model, len(original), self.target)
        self.arena = None
        if options.budget or model.get_metadata(MEMORY_PLAN) is not None:
            from tflite_post.passes.memory.arena import Arena  # most runs need no planner

            self.arena = Arena(model, original, options.budget)
        if self.arena or options.batch or options.explicit_broadcast or options.target == "micro":
            self.pins.pin_as_declared()
        self.notes: list[str] = []
        self.was_asked = False  # whether it holds an edit that may cost bytes

    def present_target(self) -> Target:
        """What is portable follows from the ops that the model has."""
        options = self.options
        return Target(
            self.model, options.target, options.runtime_release, options.explicit_broadcast
        )

    def edit(self) -> _Run:
        model, options = self.model, self.options
        self.ask(self.edit_interface())
        self.simplify(self.target)
        # These come after the rules, which may remove what stands in their way.
        if self.ask(self.edit_types(), self.fitter().fit(self.pins, may_edit=not self.frozen)):
            self.simplify(self.present_target())
        if options.explicit_broadcast and self.ask(self.fitter().make_broadcasts_explicit()):
            self.simplify(self.present_target())
        self.notes += self.pins.declare()
        for graph in (graph for graph in model.graphs if graph.edits):
            declare_new_shapes(graph.ops)
        if self.was_asked and not self.arena:
            self.ceiling.settle_arena()
        if self.arena and not self.frozen:
            self.notes += self.arena.plan(self.target, self.log)
        self.rename()
        return self

    def fitter(self) -> Legalizer:
        return Legalizer(self.model, self.target, self.options.lossy, self.log)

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
        """Those that take names or shapes come first, so that they see the model as given."""
        model, options = self.model, self.options
        if options.signature is not None:
            yield from cuts.keep_signature(model, options.signature)
        if options.batch or options.input_shapes:
            yield from self.pins.pin(options.batch, options.input_shapes)
        if options.target == "micro" and not self.frozen:
            yield from self.pins.pin_to_stored()
        if options.input_names or options.output_names:
            yield from cuts.choose_ends(model, options.input_names, options.output_names)
        self.pins.require_consistent(options.drop_input_transpose and bool(options.input_shapes))
        if options.drop_preprocessing or options.drop_input_transpose:
            wishes = options.drop_preprocessing, options.drop_input_transpose
            yield from dropping.at_inputs(model, *wishes, self.metadata.descriptions, self.log)
        if options.drop_output_transpose:
            yield from dropping.at_outputs(model, self.log)

    def simplify(self, target: Target) -> None:
        options = self.options
        if not self.frozen:
            policy = Policy(target, options.lossy, options.disabled, options.explain, self.vetoes)
            self.log = Simplifier(
                self.model, options.catalogue, policy, self.pins.pinned, self.ceiling, self.log
            ).run()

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
        model, options = self.model, self.options
        self.notes += self.metadata.finish()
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
        after = Summary.of(model, len(image))
        report = Report(self.before, after, self.log, self.notes, options.explain)
        report.arena = self.arena.report(image) if self.arena else None
        lineages = self.lineages() if options.validate else []
        return Outcome(image, report, lineages, self.log.sites)

    def lineages(self) -> list[Lineage]:
        touched = self.log.touched
        return [
            Lineage.of(graph, graph.origin or 0, touched.get(graph, {}), self.pins.of(graph))
            for graph in self.model.graphs
        ]

    def harm(self, report: Report) -> str | None:
        """How writing has made the model worse, though the user asked for nothing that does."""
        if self.was_asked:
            return None
        if (arena := report.arena) and arena.after != arena.before:
            return _MORE_RAM if arena.after > arena.before else None
        return _MORE_BYTES if report.after.size > report.before.size else None
