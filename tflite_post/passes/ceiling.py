"""What a model may cost as a whole. No single rewrite can tell whether it stays below."""

from __future__ import annotations

from tflite_post.format import write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Model
from tflite_post.passes.interface.names import name_new_tensors
from tflite_post.passes.memory.lifetimes import profile
from tflite_post.passes.memory.numbering import renumber
from tflite_post.passes.memory.planner import estimate, replanned
from tflite_post.targets import Target

_SURE_SAVING = 1024  # bytes by estimate, beyond which the file need not be written to tell
_MAX_PLACED_OPS = 3000  # placing more takes long, and no microcontroller holds their records


class Ceiling:
    """It starts at what the original costs, and rises only by what an edit costs."""

    def __init__(self, model: Model, size: int, target: Target) -> None:
        self.model, self.size, self.target = model, size, target
        self.is_placed = len(model.graphs[0].ops) <= _MAX_PLACED_OPS
        self.faults = target.graph_faults(model.graphs)
        self.arena = estimate(model) if self.is_placed else self.settle_arena()

    def admit(self) -> None:
        """Rise to what the model costs now."""
        self.size = max(self.size, self._size())
        self.faults |= self.target.graph_faults(self.model.graphs)
        self.arena = max(self.arena, self.settle_arena())

    def breach(self, growth: int) -> str | None:
        """How the model is worse than it may be. `growth` is by estimate, in bytes."""
        for consequence, _ in self.target.graph_faults(self.model.graphs) - self.faults:
            return consequence
        if growth > -_SURE_SAVING and self._size() > self.size:
            return "the file would grow"
        if self.settle_arena() > self.arena:
            return "TFLite Micro would need a larger arena"
        return None

    def settle_arena(self) -> int:
        """The arena that the model needs, once its tensors are planned or put in order."""
        if not self.is_placed:
            return max(profile(self.model.graphs[0]), default=0)
        if self.model.get_metadata(MEMORY_PLAN) is not None and self.model.edits:
            return replanned(self.model, goal=self.arena).arena
        return renumber(self.model, goal=self.arena)

    def _size(self) -> int:
        for graph in (graph for graph in self.model.graphs if graph.edits):
            name_new_tensors(graph)
        return len(write(self.model))
