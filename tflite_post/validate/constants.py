"""Constants that differ where noise may never reach, such as one row of an embedding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.weights import is_weight, unpacks
from tflite_post.ir import Array, Op, Shape, Tensor, is_static
from tflite_post.ops import kinds
from tflite_post.ops.quantization import to_real
from tflite_post.rewrite import Fidelity
from tflite_post.validate.differences import Differences, Stretch, cone
from tflite_post.validate.measure import measure
from tflite_post.validate.pairing import Pair, content
from tflite_post.validate.tolerance import RELATIVE_TOLERANCE
from tflite_post.validate.verdict import Gap, Limits

# By kind, the positions of the table and of the indexes.
_LOOKUPS = {"GATHER": (0, 1), "GATHER_ND": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}
_KEEP_INDEXES = kinds.RESHAPES | {"CAST"}
_FEW_RUNS, _MAX_RUNS = 16, 256
_MAX_ELEMENTS = 1 << 24  # that one run of a sweep looks up
_MAX_BYTES = 1 << 31  # of a table, over all runs, since each loads it anew


def changed_constant(stretch: Stretch, pair: Pair, limits: Limits) -> Gap | None:
    """Where the same ops read the same tensors, a constant that differs beyond the tolerance.

    Constants of several ops may make up for each other, so those are left to the runs.
    """
    changes = _constant_changes(stretch, pair)
    if len({op for op, _, _, _ in changes}) != 1:
        return None
    is_loose = stretch.fidelity is Fidelity.LOSSY or limits != Limits()
    rtol = RELATIVE_TOLERANCE[stretch.fidelity] if limits.rtol is None else limits.rtol
    for op, position, a, b in changes:
        # A wide tolerance is meant for results, and these runs did reach the change.
        if is_loose and stretch.differs and (op.kind not in _LOOKUPS or stretch.was_swept):
            continue
        if _holds_data(op, position) and (gap := _gap(a, b)):
            peak = max(gap.peak, _output_peak(stretch, op, position))
            is_real = a.dtype.is_float or a.is_quantized
            if gap.error > (limits.atol or 0) + rtol * peak * is_real:
                return gap
    return None


def _constant_changes(stretch: Stretch, pair: Pair) -> list[tuple[Op, int, Tensor, Tensor]]:
    """Each as an op of the original, a position and both constants. Empty if more has changed."""
    ours, theirs = (
        [op for op in ops if not (unpacks(op) and is_weight(op.out))]
        for ops in (stretch.ops_a, stretch.ops_b)
    )
    if len(ours) != len(theirs):
        return []
    counterparts = dict(zip(theirs, ours, strict=True))
    changes = []
    for new, old in counterparts.items():
        if (old.kind, old.options, len(old.inputs)) != (new.kind, new.options, len(new.inputs)):
            return []
        for position, (a, b) in enumerate(zip(old.inputs, new.inputs, strict=True)):
            if a and b and is_weight(a) and is_weight(b):
                if _identity(a) != _identity(b):
                    changes.append((old, position, _packed(a), _packed(b)))
            elif a and b:
                is_inner = b.producer and a.producer and counterparts.get(b.producer) is a.producer
                if not (is_inner or pair.twins.get(b) is a):
                    return []
            elif a is not b:
                return []
    return changes


def _packed(weight: Tensor) -> Tensor:
    while not weight.is_constant and weight.producer:
        weight = weight.producer.input(0)
    return weight


def _identity(weight: Tensor) -> object:
    return _packed(weight).encoding, content(_packed(weight))


def _holds_data(op: Op, position: int) -> bool:
    """An axis or a shape can be written in several ways, and every run reaches it."""
    tensor = op.input(position)
    if tensor.dtype.is_float or tensor.is_quantized:
        return True
    is_table = position == (_LOOKUPS.get(op.kind) or (kinds.data_position(op.kind),))[0]
    return is_table or op.kind in kinds.ELEMENTWISE or op.kind in ("SELECT", "CONCATENATION")


def _gap(a: Tensor, b: Tensor) -> Gap | None:
    if a.value is None or b.value is None or a.extras.details or b.extras.details:
        return None
    try:
        ours, theirs = np.broadcast_arrays(to_real(a.value, a), to_real(b.value, b))
    except ValueError:
        return None
    plain = Tensor(a.dtype, None, name=b.name or a.name or "a constant")
    return measure(plain, ours, plain, theirs)


def _output_peak(stretch: Stretch, op: Op, position: int) -> float:
    """A constant that is added counts by the size of the sum."""
    is_bias = op.kind in kinds.LINEAR and position == kinds.bias_position(op.kind)
    if not (is_bias or op.kind in ("ADD", "SUB")):
        return 0
    return max((gap.peak for gap in stretch.gaps), default=0)


def changed_lookups(stretch: Stretch) -> list[Op]:
    """The ops of either side that pick computed rows from a table which the other side lacks."""
    ours, theirs = (
        {op: _identity(op.input(_LOOKUPS[op.kind][0])) for op in ops if _is_lookup(op)}
        for ops in (stretch.ops_a, stretch.ops_b)
    )
    return [
        op
        for side, other in ((ours, theirs), (theirs, ours))
        for op, table in side.items()
        if table not in other.values()
    ]


def _is_lookup(op: Op) -> bool:
    if op.kind not in _LOOKUPS or op.is_opaque:
        return False
    table, indexes = map(op.input, _LOOKUPS[op.kind])
    return is_weight(table) and is_static(table.shape) and not is_weight(indexes)


class Sweep(NamedTuple):
    """Values for a region's inputs, with which a lookup meets every row of its table."""

    table: Tensor
    rows: Shape  # the axes of the table that an index picks from
    sources: Mapping[Tensor, Array]  # what the indexes are made from, as the original had them

    @classmethod
    def all_of(
        cls, stretch: Stretch, differences: Differences, original: Callable[[Tensor], Array | None]
    ) -> Iterator[Sweep]:
        seen = set()
        for op in changed_lookups(stretch):
            table, indexes = map(op.input, _LOOKUPS[op.kind])
            is_ours = op in stretch.ops_a
            anchors = differences.anchors_a if is_ours else differences.anchors_b
            steps = [] if indexes in anchors else cone(indexes, anchors)
            starts = [t for t in (indexes, *(t for s in steps for t in s.operands)) if t in anchors]
            is_direct = all(step.kind in _KEEP_INDEXES for step in steps)
            twins = starts if is_ours else [differences.pair.twins.get(t, t) for t in starts]
            sources = {
                twin: value
                for twin in twins
                if (is_direct or twin.dtype.is_integer) and twin.dtype.is_real
                if (value := original(twin)) is not None and value.size
            }
            rows = _rows(op, table, indexes)
            if sources and math.prod(rows) and (key := (rows, *sources)) not in seen:
                seen.add(key)
                yield cls(_packed(table), rows, sources)

    def run(self, runs_on: Callable[[Mapping[Tensor, Array]], bool]) -> bool:
        """Whether all rows were run. A large table takes longer indexes, if the region does."""
        total = math.prod(self.rows)
        per_run = max(min(value.size for value in self.sources.values()) // len(self.rows), 1)
        can_grow = all(value.ndim >= min(len(self.rows), 2) for value in self.sources.values())
        limit = min(_MAX_RUNS, max(_MAX_BYTES // max(self.table.nbytes, 1), 1))
        if can_grow and total > per_run * _FEW_RUNS:
            row_size = max(math.prod(self.table.shape or ()) // total, 1)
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
    shape = table.shape or (0,)
    if op.kind == "GATHER_ND":
        return shape[: max((indexes.shape or (1,))[-1], 1)]
    return (shape[op.options["axis"] if op.kind == "GATHER" else 0],)
