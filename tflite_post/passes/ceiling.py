"""What a model may cost as a whole. No single rewrite can tell whether it stays below."""

from tflite_post.format import write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Model
from tflite_post.passes.interface.names import name_new_tensors
from tflite_post.passes.memory.candidates import estimate, replanned
from tflite_post.passes.memory.lifetimes import profile
from tflite_post.passes.memory.numbering import renumber
from tflite_post.rewrite.cost import Cost
from tflite_post.targets import Target

_SURE_SAVING = 1024  # bytes by estimate, beyond which the file need not be written to tell
_MAX_PLACED_OPS = 3000  # placing more takes long, and no microcontroller holds their records


class Ceiling:
    """It starts at what the original costs, and rises only by what a requested edit costs."""

    def __init__(self, model: Model, size: int, target: Target) -> None:
        self.model, self.target = model, target
        self.is_placed = len(model.graphs[0].ops) <= _MAX_PLACED_OPS
        self.cost = self._cost(size, estimate(model) if self.is_placed else self.settle_arena())

    def admit(self, is_edited: bool) -> None:
        """Rise to what the model costs now. Without edits, it keeps its plan and its arena."""
        cost = self.measure()
        self.cost = self.cost.union(cost if is_edited else cost._replace(arena=0))

    def measure(self, growth: int = 0) -> Cost:
        """`growth` is what the file has gained since it was last known to fit, by estimate."""
        if growth <= -_SURE_SAVING:
            return self._cost(0, self.settle_arena())
        for graph in self.model.graphs:
            name_new_tensors(graph)
        return self._cost(len(write(self.model)), self.settle_arena())

    def settle_arena(self) -> int:
        """The arena that the model needs, once its tensors are planned or put in order."""
        if not self.is_placed:
            return max(profile(self.model.graphs[0]), default=0)
        if self.model.get_metadata(MEMORY_PLAN) is not None:
            return replanned(self.model, goal=self.cost.arena).arena
        return renumber(self.model, goal=self.cost.arena)

    def time(self) -> float:
        return sum(map(self.target.time, self.model.ops())) if self.target.time else 0

    def _cost(self, size: int, arena: int) -> Cost:
        harms = self.target.graph_harms(self.model.graphs)
        return Cost(time=self.time(), arena=arena, bytes=size, harms=harms)
