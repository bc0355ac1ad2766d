"""Runs each changed region on the original's own tensors at its start.

Error then cannot pile up, so the tolerance stays tight, and a jump in an argmax raises no alarm.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tflite_post.ir import Array, Graph, Op, Tensor
from tflite_post.ops.effects import is_pure
from tflite_post.rewrite import Fidelity
from tflite_post.runtime.pieces import Pieces, Values
from tflite_post.runtime.sandbox import Cause, RunError
from tflite_post.runtime.session import Engine
from tflite_post.validate.inputs.lookups import Sweep
from tflite_post.validate.inputs.samples import Feeds
from tflite_post.validate.measure import are_finite, convert, is_informative, measure
from tflite_post.validate.pairing.regions import Differences, Region
from tflite_post.validate.special_values import SignedZeros


def run_regions(
    differences: Differences,
    engine: Engine,
    original: Values,
    result: Values | None = None,
    is_real: bool = True,
    is_singular: bool = False,
) -> None:
    """`result` has the values of a whole run, for a region that cannot run by itself.

    Unless `is_real`, the original's values hold stand-ins, whose sizes need not fit together.
    If `is_singular`, the inputs were chosen to make a NaN, an infinity or a signed zero.
    """
    _run(differences, differences.regions, engine, original, result, is_real, is_singular)
    for region in differences.regions:
        if region.was_run and not region.was_swept:
            region.was_swept = True
            _sweep(differences, region, engine, original)


def _sweep(differences: Differences, region: Region, engine: Engine, original: Values) -> None:
    """Look up every row of the tables that changed, since noise meets only a few."""

    def runs_on(indexes: Feeds) -> bool:
        before = len(region.gaps)
        _run(differences, [region], engine, lambda t: indexes.get(t, original(t)), None, False)
        return len(region.gaps) > before

    for sweep in Sweep.all_of(region, differences, original):
        if not sweep.run(runs_on):
            region.unreached = sweep.table.name or "a table"


def _run(
    differences: Differences,
    regions: Sequence[Region],
    engine: Engine,
    original: Values,
    result: Values | None,
    is_real: bool,
    is_singular: bool = False,
) -> None:
    pair = differences.pair

    def converted(tensor: Tensor) -> Array | None:
        value = original(pair.counterparts[tensor]) if tensor in pair.counterparts else None
        return None if value is None else convert(value, pair.counterparts[tensor], tensor)

    # Where the result now starts at an inner tensor in a coarser type, both start from that.
    narrowed = {tensor for tensor in pair.inputs if tensor.producer and pair.is_narrowed(tensor)}

    def shared(tensor: Tensor) -> Array | None:
        value = original(tensor)
        return pair.shared(tensor, value) if value is not None and tensor in narrowed else value

    ops_a, ops_b = [op for r in regions for op in r.ops_a], [op for r in regions for op in r.ops_b]
    a = RegionRunner(engine, pair.a, ops_a, differences.anchors_a, shared)
    b = RegionRunner(engine, pair.b, ops_b, differences.anchors_b, converted)
    zeros = SignedZeros(pair.a, engine, original)
    for region in regions:
        ours, theirs = a.end(region.a, region.ops_a), b.end(region.b, region.ops_b)
        exempt = None if ours is None else _exempt(region, ours.size, a.values)
        if result and (ours is None or theirs is None):
            ours, theirs, exempt = original(region.a), result(region.b), None
        if ours is not None and theirs is not None:
            gap = measure(region.a, ours, region.b, theirs, exempt)
            # On equal inputs, a centred value is pure rounding error, which a norm magnifies.
            may_be_rounding = is_singular and region.fidelity is not Fidelity.EXACT
            if may_be_rounding and 0 < gap.error < np.inf and a.is_finite(region.ops_a):
                region.has_exemptions = True
            else:
                region.gaps.append(gap)
            region.gaps += zeros.effects(region.a, ours, theirs)
            region.has_exemptions |= exempt is not None and bool(exempt.any())
            region.has_exemptions |= any(t in narrowed for op in region.ops_a for t in op.operands)
            region.was_run |= is_informative(ours, exempt)
        else:
            _note_failure(region, a, b, is_one_sided=is_real and ours is not None)


def _note_failure(region: Region, a: RegionRunner, b: RegionRunner, is_one_sided: bool) -> None:
    reasons = [*a.failures(region.ops_a), *b.failures(region.ops_b)]
    causes = [reason for reason in reasons if reason.cause is not Cause.NO_INPUT]
    ops = (*region.ops_a, *region.ops_b)
    is_unknown = not all(map(is_pure, ops))
    # The numpy kernels accept more inputs than the builtin ones, so for them one run is enough.
    is_refused = is_one_sided and causes and not is_unknown and not any(op.is_custom for op in ops)
    if region.is_refused or (region.was_run and not is_refused):
        return
    first = next(iter(causes or reasons), None)
    region.why_not_run = first.summary if first else "its inputs could not be made"
    region.is_refused = bool(is_refused)
    region.must_run = is_one_sided or (is_unknown and region.pair.touched is None)


class RegionRunner:
    """Runs one model's regions. Ops read a copy of each anchor, so none sees another's result."""

    def __init__(
        self,
        engine: Engine,
        graph: Graph,
        ops: list[Op],
        anchors: Collection[Tensor],
        given: Values,
    ) -> None:
        self.given = given
        self.values: dict[Tensor, Array] = {}
        copies: dict[Tensor | None, Tensor] = {}
        ops = sorted(set(ops), key=graph.ops.__getitem__)
        for tensor in dict.fromkeys(t for op in ops for t in op.operands if t in anchors):
            value = given(tensor)
            copies[tensor] = copy = tensor.like(tensor.shape if value is None else value.shape)
            if value is not None:
                self.values[copy] = value
        self.cut = {op: op.replace([copies.get(t, t) for t in op.inputs]) for op in ops}
        self.pieces = Pieces(engine, self.values).run(self.cut.values())

    def end(self, tensor: Tensor, ops: list[Op]) -> Array | None:
        """A region without ops ends in a constant, or in a tensor that is given."""
        if ops:
            return self.values.get(tensor)
        return tensor.value if tensor.is_constant else self.given(tensor)

    def is_finite(self, ops: list[Op]) -> bool:
        """Whether these ops met no NaN and no overflow."""
        tensors = (t for op in ops for t in (*self.cut[op].operands, *op.outputs))
        return all(are_finite(self.values[t]).all() for t in tensors if t in self.values)

    def failures(self, ops: list[Op]) -> list[RunError]:
        return [reason for op in ops if (reason := self.pieces.failures.get(self.cut[op]))]


def _exempt(region: Region, size: int, values: Mapping[Tensor, Array]) -> Array | None:
    """Elements that saturate on the way, which a lossy rewrite may change."""
    if region.fidelity is not Fidelity.LOSSY:
        return None
    mask = None
    for tensor in (tensor for op in region.ops_a for tensor in op.outputs):
        value = values.get(tensor)
        if value is None or value.size != size or tensor is region.a:
            continue
        if tensor.quant and tensor.is_quantized:
            # An end of the range that stands for zero is a RELU, which has to stay.
            ends = [end for end in tensor.dtype.limits if end != tensor.quant.zero_point]
            here = np.isin(value, ends).ravel()
            mask = here if mask is None else mask | here
    return mask
