"""Indexes that reach every row of a changed table, since noise meets only a few rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Array, Op, Shape, Tensor, is_static
from tflite_post.ops import kinds
from tflite_post.runtime.pieces import Values
from tflite_post.validate.inputs.samples import Feeds
from tflite_post.validate.pairing.pair import content
from tflite_post.validate.pairing.regions import Differences, Region, cone

# By kind, the positions of the table and of the indexes.
LOOKUPS = {"GATHER": (0, 1), "GATHER_ND": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}
_KEEP_INDEXES = kinds.RESHAPES | {"CAST"}
_FEW_RUNS, _MAX_RUNS = 16, 256
_MAX_ELEMENTS = 1 << 24  # that one run of a sweep looks up
_MAX_BYTES = 1 << 31  # of a table, over all runs, since each loads it anew


def stored_weight(weight: Tensor) -> Tensor:
    while not weight.is_constant and weight.producer:
        weight = weight.producer.input(0)
    return weight


def weight_key(weight: Tensor) -> object:
    return stored_weight(weight).encoding, content(stored_weight(weight))


def changed_lookups(region: Region) -> list[Op]:
    """The ops of either side that pick computed rows from a table which the other side lacks."""
    ours, theirs = (
        {op: weight_key(op.input(LOOKUPS[op.kind][0])) for op in ops if _is_lookup(op)}
        for ops in (region.ops_a, region.ops_b)
    )
    return [
        op
        for side, other in ((ours, theirs), (theirs, ours))
        for op, table in side.items()
        if table not in other.values()
    ]


def _is_lookup(op: Op) -> bool:
    if op.kind not in LOOKUPS or op.is_opaque:
        return False
    table, indexes = map(op.input, LOOKUPS[op.kind])
    has_rows = is_static(table.shape) and table.shape != ()
    return has_rows and is_weight(table) and not is_weight(indexes)


class Sweep(NamedTuple):
    """Values for a region's inputs, with which a lookup meets every row of its table."""

    table: Tensor
    rows: Shape  # the axes of the table that an index picks from
    sources: Feeds  # what the indexes are made from, as the original had them

    @classmethod
    def all_of(cls, region: Region, differences: Differences, original: Values) -> Iterator[Sweep]:
        seen = set()
        for op in changed_lookups(region):
            table, indexes = map(op.input, LOOKUPS[op.kind])
            is_ours = op in region.ops_a
            anchors = differences.anchors_a if is_ours else differences.anchors_b
            steps = [] if indexes in anchors else cone([indexes], anchors)
            starts = [t for t in (indexes, *(t for s in steps for t in s.operands)) if t in anchors]
            is_direct = all(step.kind in _KEEP_INDEXES for step in steps)
            if not is_ours:
                starts = [region.pair.counterparts.get(t, t) for t in starts]
            usable = (t for t in starts if (is_direct or t.dtype.is_integer) and t.dtype.is_real)
            sources = {t: v for t in usable if (v := original(t)) is not None and v.size}
            rows = _rows(op, table, indexes)
            if sources and math.prod(rows) and (key := (rows, *sources)) not in seen:
                seen.add(key)
                yield cls(stored_weight(table), rows, sources)

    def run(self, runs_on: Callable[[Feeds], bool]) -> bool:
        """Whether all rows were run. A large table takes longer indexes, if the region does."""
        total = math.prod(self.rows)
        per_run = max(min(value.size for value in self.sources.values()) // len(self.rows), 1)
        can_grow = all(value.ndim >= min(len(self.rows), 2) for value in self.sources.values())
        limit = min(_MAX_RUNS, max(_MAX_BYTES // max(self.table.nbytes, 1), 1))
        if can_grow and total > per_run * _FEW_RUNS:
            row_size = max(math.prod(self.table.sizes) // total, 1)
            factor = max(min(total // _FEW_RUNS, _MAX_ELEMENTS // row_size) // per_run, 1)
            if all(runs_on(self._feeds(at, factor)) for at in range(0, total, per_run * factor)):
                return True
        starts = range(0, total, per_run)
        outcomes = [runs_on(self._feeds(at, 1)) for at in starts[:limit]]
        return all(outcomes) and len(starts) <= limit

    def _feeds(self, first: int, factor: int) -> dict[Tensor, Array]:
        feeds = {}
        for tensor, value in self.sources.items():
            count = -(-value.size * factor // len(self.rows))
            numbers = np.minimum(np.arange(first, first + count), math.prod(self.rows) - 1)
            indexes = np.stack(np.unravel_index(numbers, self.rows), -1).astype(value.dtype)
            shape = (value.shape[0] * factor, *value.shape[1:]) if value.ndim else ()
            feeds[tensor] = np.resize(indexes, shape)
        return feeds


def _rows(op: Op, table: Tensor, indexes: Tensor) -> Shape:
    if op.kind == "GATHER_ND":
        return table.sizes[: max(indexes.shape[-1], 1) if indexes.shape else 1]
    return (table.sizes[op.options["axis"] if op.kind == "GATHER" else 0],)
