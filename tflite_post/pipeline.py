"""read -> edit the interface -> rewrite -> fit the target -> plan memory -> write."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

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

if TYPE_CHECKING:
    from tflite_post.arena import Arena

# Rounds of rewriting, each as the bytes that one rewrite may add in the hope of saving more later.
_HOPEFUL, _STRICT = 128, 0
_USUAL_ROUNDS = [_HOPEFUL]
_STRICTER_ROUNDS = ([_STRICT, _HOPEFUL], [_STRICT])

_MARGINS = (0, 8, 1 << 32)  # ops to spare on each side of an overwrite: none, a few, all
_MORE_BYTES = "make it larger"
_MORE_RAM = "need a larger arena on TFLite Micro"


class Outcome(NamedTuple):
    image: Image
    report: Report
    lineages: list[Lineage]
    harm: str | None  # how it is worse than the original, though the user did not ask
    arena: Arena | None


def transform(original: Image, options: Options) -> Outcome:
    """Never worse: after a harmful result, count more strictly, then use no rule, then give up."""
    outcome = _attempt(original, options, _USUAL_ROUNDS)
    first_report = outcome.report
    for rounds in _STRICTER_ROUNDS:
        if outcome.harm == _MORE_BYTES:
            outcome = _attempt(original, options, rounds)
    if harm := outcome.harm:
        outcome = _attempt(original, options, rounds=[])
        outcome.report.decline_all(first_report, f"the rewrites would {harm}")
    if harm := outcome.harm:
        outcome.report.keep_original(f"The file is left as it was: writing it anew would {harm}.")
        outcome = outcome._replace(image=original, lineages=[], harm=None)
    if outcome.arena and outcome.report.arena:
        outcome.arena.require_fit(outcome.report.arena)
    return outcome


def _attempt(original: Image, options: Options, rounds: Sequence[int]) -> Outcome:
    """Where LiteRT's planner would spoil the result, spare ever more of the ops around it."""
    spared: dict[int, set[int]] = {}
    run = _Run(original, options, rounds, spared).edit()
    for margin in _MARGINS:
        if not (faults := run.new_overwrites()):
            break
        every_op = range(run.before.ops.total())
        for number, origins in faults:
            around = every_op[max(min(origins) - margin, 0) : max(origins) + margin + 1]
            spared.setdefault(number, set()).update(around)
        run = _Run(original, options, rounds, spared).edit()
    return run.write()


class _Run:
    """One way through. `spared` has, by the number of a graph, the ops that no rule may touch."""

    def __init__(
        self,
        original: Image,
        options: Options,
        rounds: Sequence[int],
        spared: Mapping[int, Collection[int]],
    ) -> None:
        self.original, self.options, self.rounds = original, options, rounds
        self.model = model = read(original.view)
        self.numbers = {graph: number for number, graph in enumerate(model.graphs)}
        self.spared = {model.graphs[number]: origins for number, origins in spared.items()}
        for graph in model.graphs:
            graph.sort()
        analyze(model)
        self.before, self.frozen = Summary.of(model, len(original)), frozen_reason(model)
        self.old_overwrites = {
            (g, chain[0].origin) for g in model.graphs for chain in overwrites(g)
        }
        self.upkeep, self.pins, self.log = Upkeep(model), Pins(model), Log()
        self.target = self.present_target()
        self.arena = None
        if options.budget or model.get_metadata(MEMORY_PLAN) is not None:
            from tflite_post.arena import Arena  # most runs need no planner

            self.arena = Arena(model, original, options.budget)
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
        fitter = Fitter(model, self.target, options.lossy, self.log)
        self.ask(self.edit_interface())
        self.rewrite(self.target)
        # These come after the rules, which may remove what stands in their way.
        if self.ask(self.edit_types(), fitter.fit(may_edit=not self.frozen)):
            self.rewrite(self.present_target())
        if options.explicit_broadcast and self.ask(fitter.make_broadcasts_explicit()):
            self.rewrite(self.present_target())
        self.notes += self.pins.declare()
        for graph in (graph for graph in model.graphs if graph.edits):
            declare_new_shapes(graph)
        if self.arena and not self.frozen:
            self.notes += self.arena.plan(self.target, self.log, may_reorder=not self.spared)
        self.rename()
        return self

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
            yield from handover.at_inputs(model, *wishes, self.upkeep.descriptions, self.log)
        if options.drop_output_transpose:
            yield from handover.at_outputs(model, self.log)

    def rewrite(self, target: Target) -> None:
        options = self.options
        for slack in () if self.frozen else self.rounds:
            policy = Policy(
                target, options.lossy, options.disabled, options.explain, self.spared, slack
            )
            rewrite(self.model, options.catalogue, policy, self.log)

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

    def new_overwrites(self) -> list[tuple[int, list[int]]]:
        """Each as the number of a graph, and those of the ops involved."""
        return [
            (self.numbers[graph], [op.origin or 0 for op in chain])
            for graph in self.model.graphs
            for chain in (overwrites(graph) if graph.edits else ())
            if (graph, chain[0].origin) not in self.old_overwrites
        ]

    def write(self) -> Outcome:
        model, options = self.model, self.options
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
        after = Summary.of(model, len(image))
        report = Report(self.before, after, self.log, self.notes, options.explain)
        report.arena = self.arena.report(image) if self.arena else None
        lineages = self.lineages() if options.validate else []
        return Outcome(image, report, lineages, self.harm(report), self.arena)

    def lineages(self) -> list[Lineage]:
        touched, pinned = self.log.touched, self.pins.shapes
        return [
            Lineage.of(graph, self.numbers[graph], touched.get(graph, {}), pinned.get(graph, {}))
            for graph in self.model.graphs
        ]

    def harm(self, report: Report) -> str | None:
        if self.was_asked:
            return None
        if (arena := report.arena) and arena.after != arena.before:
            return _MORE_RAM if arena.after > arena.before else None
        if self.arena and self.arena.has_outgrown_plan and self.options.target != "litert":
            return _MORE_RAM
        return _MORE_BYTES if report.after.size > report.before.size else None
