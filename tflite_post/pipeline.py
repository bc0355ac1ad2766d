"""read -> edit the interface -> rewrite -> fit the target -> plan memory -> write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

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
        run = _Run(original, options, slack)
        outcome = run.finish()
        if run.was_asked or len(outcome.image) <= len(original):
            return outcome
    notes = ["The file is left as it was: any rewrite would make it larger."]
    return Outcome(original, Report(run.before, run.before, Log(), notes, options.explain), [])


class _Run:
    def __init__(self, original: Image, options: Options, slack: int) -> None:
        self.original, self.options = original, options
        self.model = model = read(original.view)
        self.numbers = {graph: number for number, graph in enumerate(model.graphs)}
        for graph in model.graphs:
            graph.sort()
        analyze(model)
        self.before, self.frozen = Summary.of(model, len(original)), frozen_reason(model)
        self.upkeep, self.pins, self.log = Upkeep(model), Pins(model), Log()
        self.target = Target(model, options.target, options.runtime_release)
        self.policy = Policy(self.target, options.lossy, options.disabled, options.explain, slack)
        self.notes: list[str] = []
        self.was_asked = False  # whether it holds an edit that may cost bytes

    def finish(self) -> Outcome:
        options, fitter = (
            self.options,
            Fitter(self.model, self.target, self.options.lossy, self.log),
        )
        self.ask(self.edit_interface())
        self.rewrite()
        # These come after the rules, which may remove what stands in their way.
        if self.ask(self.edit_types(), fitter.fit(may_edit=not self.frozen)):
            self.rewrite()
        if options.explicit_broadcast:
            self.ask(fitter.make_broadcasts_explicit())
        self.notes += self.pins.declare()
        self.rename()
        return self.write()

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
        if not self.frozen:
            rewrite(self.model, self.options.catalogue, self.policy, self.log)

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
            declare_new_shapes(graph)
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
