"""Runs each changed stretch on the original's own tensors at its start.

Error then cannot pile up, so the tolerance stays tight, and a jump in an argmax raises no alarm.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from tflite_post.analysis.effects import is_pure
from tflite_post.ir import Array, Graph, Op, Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.runtime.pieces import NO_INPUT, Pieces
from tflite_post.runtime.session import Engine
from tflite_post.validate.inputs.lookups import Sweep
from tflite_post.validate.measure import (
    are_finite,
    as_held_by,
    coarser,
    convert,
    is_informative,
    measure,
)
from tflite_post.validate.pairing.regions import Differences, Stretch
from tflite_post.validate.special_values import SignedZeros

Values = Callable[[Tensor], "Array | None"]


def run_stretches(
    differences: Differences,
    engine: Engine,
    original: Values,
    result: Values | None = None,
    is_real: bool = True,
    is_singular: bool = False,
) -> None:
    """`result` has the values of a whole run, for a stretch that cannot run by itself.

    Unless `is_real`, the original's values hold stand-ins, whose sizes need not fit together.
    If `is_singular`, the inputs were chosen to make a NaN, an infinity or a signed zero.
    """
    _run(differences, differences.stretches, engine, original, result, is_real, is_singular)
    for stretch in differences.stretches:
        if stretch.was_run and not stretch.was_swept:
            stretch.was_swept = True
            _sweep(differences, stretch, engine, original)


def _sweep(differences: Differences, stretch: Stretch, engine: Engine, original: Values) -> None:
    """Look up every row of the tables that changed, since noise meets only a few."""

    def runs_on(indexes: Mapping[Tensor, Array]) -> bool:
        before = len(stretch.gaps)
        _run(differences, [stretch], engine, lambda t: indexes.get(t, original(t)), None, False)
        return len(stretch.gaps) > before

    for sweep in Sweep.all_of(stretch, differences, original):
        if not sweep.run(runs_on):
            stretch.unreached = sweep.table.name or "a table"


def _run(
    differences: Differences,
    stretches: Sequence[Stretch],
    engine: Engine,
    original: Values,
    result: Values | None,
    is_real: bool,
    is_singular: bool = False,
) -> None:
    pair = differences.pair

    def converted(tensor: Tensor) -> Array | None:
        value = original(pair.twins[tensor]) if tensor in pair.twins else None
        return None if value is None else convert(value, pair.twins[tensor], tensor)

    # Where the result now starts at an inner tensor in a coarser type, both start from that.
    replacements = {twin: t for t in pair.b.inputs if (twin := pair.twins.get(t)) and twin.producer}
    narrowed = {
        twin: replacement
        for twin, replacement in replacements.items()
        if coarser(twin, replacement) is replacement
    }

    def shared(tensor: Tensor) -> Array | None:
        value, replacement = original(tensor), narrowed.get(tensor)
        return (
            value
            if value is None or replacement is None
            else as_held_by(replacement, value, tensor)
        )

    a = Side(engine, pair.a, (s.ops_a for s in stretches), differences.anchors_a, shared)
    b = Side(engine, pair.b, (s.ops_b for s in stretches), differences.anchors_b, converted)
    zeros = SignedZeros(pair.a, engine, original)
    for stretch in stretches:
        ours, theirs = a.end(stretch.a, stretch.ops_a), b.end(stretch.b, stretch.ops_b)
        excused = None if ours is None else _excused(stretch, ours.size, a.values)
        if result and (ours is None or theirs is None):
            ours, theirs, excused = original(stretch.a), result(stretch.b), None
        if ours is not None and theirs is not None:
            gap = measure(stretch.a, ours, stretch.b, theirs, excused)
            # Equal inputs leave only rounding error of a centred value, which a norm magnifies.
            may_be_rounding = is_singular and stretch.fidelity is not Fidelity.EXACT
            if may_be_rounding and 0 < gap.error < np.inf and a.is_finite(stretch.ops_a):
                stretch.has_excuses = True
            else:
                stretch.gaps.append(gap)
            stretch.gaps += zeros.effects(stretch.a, ours, theirs)
            stretch.has_excuses |= excused is not None and bool(excused.any())
            stretch.has_excuses |= any(t in narrowed for op in stretch.ops_a for t in op.operands)
            stretch.was_run |= is_informative(ours, excused)
            continue
        is_one_sided = is_real and ours is not None
        _note_failure(stretch, a, b, is_one_sided, has_lineage=pair.touched is not None)


def _note_failure(
    stretch: Stretch, a: Side, b: Side, is_one_sided: bool, has_lineage: bool
) -> None:
    reasons = [*a.failures(stretch.ops_a), *b.failures(stretch.ops_b)]
    causes = [reason for reason in reasons if reason != NO_INPUT]
    ops = (*stretch.ops_a, *stretch.ops_b)
    is_unknown = not all(map(is_pure, ops))
    # Our own kernels forgive more than the builtin ones, so there one good run is enough.
    is_refused = is_one_sided and causes and not is_unknown and not any(op.is_custom for op in ops)
    if stretch.is_refused or (stretch.was_run and not is_refused):
        return
    stretch.obstacle = (*causes, *reasons, "its inputs could not be made")[0]
    stretch.is_refused = bool(is_refused)
    stretch.is_suspect = is_one_sided or (is_unknown and not has_lineage)


class Side:
    """Runs one model's stretches. Ops read a copy of each anchor, so none sees another's result."""

    def __init__(
        self,
        engine: Engine,
        graph: Graph,
        cones: Iterable[list[Op]],
        anchors: Collection[Tensor],
        given: Values,
    ) -> None:
        self.given = given
        self.values: dict[Tensor, Array] = {}
        copies: dict[Tensor | None, Tensor] = {}
        ops = sorted({op for cone in cones for op in cone}, key=graph.ops.__getitem__)
        for tensor in dict.fromkeys(t for op in ops for t in op.operands if t in anchors):
            value = given(tensor)
            copies[tensor] = copy = tensor.like(tensor.shape if value is None else value.shape)
            if value is not None:
                self.values[copy] = value
        self.cut = {op: op.replace([copies.get(t, t) for t in op.inputs]) for op in ops}
        self.pieces = Pieces(engine, self.values).run(self.cut.values())

    def end(self, tensor: Tensor, ops: list[Op]) -> Array | None:
        """A stretch without ops ends in a constant, or in a tensor that is given."""
        if ops:
            return self.values.get(tensor)
        return tensor.value if tensor.is_constant else self.given(tensor)

    def is_finite(self, ops: list[Op]) -> bool:
        """Whether these ops met no NaN and no overflow."""
        tensors = (t for op in ops for t in (*self.cut[op].operands, *op.outputs))
        return all(are_finite(self.values[t]).all() for t in tensors if t in self.values)

    def failures(self, ops: list[Op]) -> list[str]:
        return [reason for op in ops if (reason := self.pieces.failures.get(self.cut[op]))]


def _excused(stretch: Stretch, size: int, values: Mapping[Tensor, Array]) -> Array | None:
    """Elements that saturate on the way, which a lossy rewrite may change."""
    if stretch.fidelity is not Fidelity.LOSSY:
        return None
    mask = None
    for tensor in (tensor for op in stretch.ops_a for tensor in op.outputs):
        value = values.get(tensor)
        if value is None or value.size != size or tensor is stretch.a:
            continue
        if tensor.quant and tensor.is_quantized:
            # An end of the range that stands for zero is a RELU, which has to stay.
            ends = [end for end in tensor.dtype.limits if end != tensor.quant.zero_point]
            here = np.isin(value, ends).ravel()
            mask = here if mask is None else mask | here
    return mask
