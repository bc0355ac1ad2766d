"""What a pass is, and what the passes of one run share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tflite_post.analysis.compiled import frozen_reason
from tflite_post.analysis.inference import analyze
from tflite_post.errors import RequestError
from tflite_post.format import ModelBytes, read
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Graph
from tflite_post.ir.snapshot import Snapshot
from tflite_post.passes.ceiling import Ceiling
from tflite_post.passes.interface.static_shapes import StaticShapes
from tflite_post.passes.metadata import MetadataUpdate
from tflite_post.request import Request
from tflite_post.rewrite.engine import Policy
from tflite_post.rewrite.log import Log, Site


class Pass(NamedTuple):
    """A named step. It yields what the report should say."""

    name: str
    run: Callable[[State], Iterable[str] | None]
    is_wanted: Callable[[State], object]
    is_requested: bool  # the user asked for it, so it may cost what it costs


def model_pass(
    when: Callable[[State], object], requested: bool = False
) -> Callable[[Callable[[State], Iterable[str] | None]], Pass]:
    return lambda function: Pass(function.__name__, function, when, requested)


def given(*options: str) -> Callable[[State], bool]:
    """Whether the user gave one of these options."""
    return lambda state: any(getattr(state.options, name) not in (None, False) for name in options)


class State:
    def __init__(self, original: ModelBytes, request: Request, vetoes: Mapping[Site, str]) -> None:
        self.original, self.request, self.options = original, request, request.options
        self.model = model = read(original.view)
        for graph in model.graphs:
            graph.sort()
        analyze(model)
        self.target, self.frozen = request.target, frozen_reason(model)
        self.has_plan = model.get_metadata(MEMORY_PLAN) is not None
        self.policy = Policy(
            self.target, request.goal, self.options.lossy, request.disabled, self.options.explain
        )._replace(vetoes=vetoes)
        self.ceiling = Ceiling(model, len(original), self.target)
        self.shapes, self.metadata = StaticShapes(model), MetadataUpdate(model)
        self.log, self.snapshot = Log(), Snapshot(model)
        self.notes: list[str] = []
        self.edited: set[Graph] = set()
        self.fulfilled: list[Pass] = []  # the requested passes that have changed the model
        self.is_simplified = False  # since the last of those

    def run(self, step: Pass) -> None:
        if step.name in self.request.disabled or not step.is_wanted(self):
            return
        self.notes += step.run(self) or ()
        before, self.snapshot = self.snapshot, Snapshot(self.model)
        edited = self.snapshot.edited_since(before)
        if edited and self.frozen:
            raise RequestError(f"the graph cannot be edited: {self.frozen}. Edit it before that.")
        self.edited |= edited
        if step.is_requested and (edited or self.snapshot.is_renamed_since(before)):
            self.fulfilled.append(step)
            self.is_simplified = False
