"""Where to cut, and into how many strips.

A tiled block is a run of ops that is computed strip by strip. Each is priced from one strip in
its middle. Then, for many limits on the peak and many prices of arithmetic at once, dynamic
programming finds the cheapest blocks within the limit. `planner` builds and measures the best.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Array, Graph, Op, Tensor
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.passes.memory.layers import Layer, Rows, as_layer, height_of
from tflite_post.passes.memory.lifetimes import arena_bytes, lifetimes, profile, scratch_bytes
from tflite_post.passes.memory.persistent import TENSOR, op_bytes
from tflite_post.passes.memory.sharing import overwritable
from tflite_post.passes.memory.strips import wanted_of

_STRIP_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 28)
_MAX_BLOCK_OPS = 32
_MAX_ENDS = 200  # places where a tiled block may end, nearest the peaks
_HELPER_BYTES = 64 + 3 * TENSOR  # a SLICE or a PAD, with its tensors
_LIMITS = np.geomspace(1, 1 / 16, 64)  # as shares of the present peak
_PRICES = np.array([0.005, 0.03, 0.1, 0.3, 1, 4])  # of doubling the arithmetic, in peaks


class Cut(NamedTuple):
    """`ops[start:stop]` in `strips` strips, or as they are if that is 1."""

    start: int
    stop: int
    strips: int
    peak: int
    persistent: int = 0  # bytes that the strips add
    macs: int = 0  # multiply-accumulates that the strips add


class Sketch(NamedTuple):
    """One way to run a graph, priced but not yet built: cuts that cover all its ops."""

    cuts: tuple[Cut, ...]

    @property
    def tiled_blocks(self) -> list[Cut]:
        return [cut for cut in self.cuts if cut.strips > 1]

    @property
    def persistent(self) -> int:
        return sum(cut.persistent for cut in self.cuts)

    @property
    def macs(self) -> int:
        return sum(cut.macs for cut in self.cuts)

    @property
    def arena(self) -> int:
        """The arena, less the persistent bytes that the model needs anyway."""
        return max(cut.peak for cut in self.cuts) + self.persistent


class Search:
    def __init__(self, graph: Graph, ops: Sequence[Op], shares: bool) -> None:
        self.graph, self.ops, self.shares = graph, ops, shares
        self.layers = list(map(as_layer, ops))
        self.lives = lifetimes(graph, ops)
        self.peaks = profile(graph, ops)
        changes = [0] * (len(ops) + 2)
        for owner, (first, last, size) in self.lives.items():
            changes[first] += size
            changes[last + (isinstance(owner, Tensor) and graph in owner.readers)] -= size
        self.crossing = list(accumulate(changes))  # the bytes that are live before each op
        for at, op in enumerate(ops if shares else ()):
            if any(not self._outlives(tensor, at + 1) for tensor in overwritable(op)):
                self.peaks[at] -= arena_bytes(op.out)

    def _outlives(self, tensor: Tensor, stop: int) -> bool:
        life = self.lives.get(tensor)
        return self.graph in tensor.readers or (life is not None and life.last > stop)

    def results(self, cut: Cut) -> list[Tensor]:
        written = (tensor for op in self.ops[cut.start : cut.stop] for tensor in op.outputs)
        return [tensor for tensor in written if self._outlives(tensor, cut.stop)]

    def sketches(self) -> list[Sketch]:
        """Different ways to run some of the ops in strips."""
        if not (ends := self._ends()):
            return []
        top = max(self.peaks)
        limits = top * _LIMITS[:, None]
        prices = top * _PRICES / (sum(map(multiply_accumulates, self.ops)) or 1)
        costs = np.zeros((len(self.ops) + 1, len(_LIMITS), len(_PRICES)))
        choices = []
        for stop in range(1, len(self.ops) + 1):
            cuts = [Cut(stop - 1, stop, 1, self.peaks[stop - 1])]
            for count in _STRIP_COUNTS if stop in ends else ():
                cuts += self._ending_at(stop, count)
            start, _, _, peak, persistent, macs = np.array(cuts).T
            own = persistent[:, None, None] + macs[:, None, None] * prices
            totals = np.where(peak[:, None, None] <= limits, costs[start] + own, np.inf)
            costs[stop] = totals.min(0)
            choices.append((cuts, totals.argmin(0)))
        reached = np.argwhere(np.isfinite(costs[-1]))
        found = dict.fromkeys(_traced(choices, tuple(cell)) for cell in reached)
        return [sketch for sketch in found if sketch.tiled_blocks]

    def _ends(self) -> set[int]:
        """Where a tiled block may stop: after the layers that follow the highest peaks."""
        places = [at for at, layer in enumerate(self.layers) if layer]
        places.sort(key=lambda at: -max(self.peaks[max(at - 8, 0) : at + 1]))
        return {at + 1 for at in places[:_MAX_ENDS]}

    def _ending_at(self, stop: int, count: int) -> Iterator[Cut]:
        """The tiled blocks that end at `stop`. They grow backward, as a strip's needs do."""
        needed: dict[Tensor, Rows] = {}  # of the tensors that are live at this point
        whole: set[Tensor] = set()
        results = working = persistent = macs = highest = 0
        for start in range(stop - 1, max(stop - 1 - _MAX_BLOCK_OPS, -1), -1):
            layer = self.layers[start]
            if layer is None or not whole.isdisjoint(layer.op.outputs):
                return
            for tensor in (t for t in layer.op.outputs if self._outlives(t, stop)):
                if height_of(tensor) < count:
                    return
                needed[tensor] = _middle(tensor, count).hull(needed.get(tensor))
                results += arena_bytes(tensor)
                persistent += (1 + count // 9) * 2 * _HELPER_BYTES
            if (rows := wanted_of(layer, needed)) is None:
                return
            working = max(working, self._step_back(layer, rows, needed))
            whole.update(t for t in layer.op.operands if t not in layer.sources)
            given, height = layer.gives(rows), height_of(layer.op.out)
            helpers = layer.pads + (given != rows) + (len(layer.sources) > 1)
            persistent += (count - 1) * (
                op_bytes(layer.op) + TENSOR
            ) + count * helpers * _HELPER_BYTES
            overlap = (count - 1) * max(given.height - height / count, 0) / height
            macs += round(multiply_accumulates(layer.op) * overlap)
            highest = max(highest, self.peaks[start])
            peak = self._peak(self.crossing[start], self.crossing[stop], results, working, count)
            if peak < highest:
                slices = count * len(needed) * _HELPER_BYTES
                yield Cut(start, stop, count, peak, persistent + slices, macs)

    def _step_back(self, layer: Layer, rows: Rows, needed: dict[Tensor, Rows]) -> int:
        """Update `needed` to before this layer. Returns the strip's bytes while the layer runs."""
        for tensor in layer.op.outputs:
            needed.pop(tensor, None)
        is_freed = any(t in layer.sources and t not in needed for t in overwritable(layer.op))
        taken, given = layer.needs(rows), layer.gives(rows)
        for source in layer.sources:
            needed[source] = taken.hull(needed.get(source))
        written = sum(_bytes(tensor, given) for tensor in layer.op.outputs)
        if layer.pads:
            written = max(written, _bytes(layer.sources[0], taken) * 21 // 20)
        written += scratch_bytes(layer.op) * given.height // height_of(layer.op.out)
        live = sum(_bytes(tensor, held) for tensor, held in needed.items())
        return live + written * (not (self.shares and is_freed))

    def _peak(self, before: int, after: int, results: int, working: int, count: int) -> int:
        passing = after - results
        inputs = before - passing
        if self.shares:  # results take the place of the rows that are done with
            return passing + max(inputs, results) + min(inputs, results) // count + working
        return passing + max(inputs + results * (count - 2) // count + working, 2 * results)


def _middle(tensor: Tensor, count: int) -> Rows:
    size = -(-height_of(tensor) // count)
    start = (height_of(tensor) - size) // 2
    return Rows(start, start + size)


def _bytes(tensor: Tensor, rows: Rows) -> int:
    return tensor.nbytes // height_of(tensor) * rows.height


def _traced(choices: Sequence[tuple[list[Cut], Array]], cell: tuple[int, ...]) -> Sketch:
    plan, stop = [], len(choices)
    while stop:
        cuts, chosen = choices[stop - 1]
        plan.append(cuts[chosen[cell]])
        stop = plan[-1].start
    return Sketch(tuple(reversed(plan)))
