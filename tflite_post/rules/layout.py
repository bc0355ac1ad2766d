"""Layout is decided for a whole region at once: around a residual fork no single move helps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from tflite_post.analysis import kinds
from tflite_post.analysis.cost import elements
from tflite_post.ir import DType, Graph, Op, Tensor
from tflite_post.rewrite import DeclinedError, Fidelity, Proposal, Refusal, graph_pass, require
from tflite_post.rewrite.change import Change
from tflite_post.rules.axes import can_permute, data_inputs, permuted
from tflite_post.rules.transposes import transposed
from tflite_post.views import Transpose

# Their vector and scalar code round differently, or they add up in another order.
_FLOAT_ORDER_MATTERS = kinds.kinds(
    "COS DEQUANTIZE ELU EXP GELU HARD_SWISH LOG LOGISTIC POW RSQRT SIN SQRT TANH"
)
_ORDER_MATTERS = kinds.kinds(
    """CUMSUM L2_NORMALIZATION LOG_SOFTMAX MEAN QUANTIZE REDUCE_PROD RESIZE_BILINEAR SOFTMAX SUM"""
)
_SMALL_REGION = 32


@graph_pass(Fidelity.EXACT)
def move_transposes(graph: Graph) -> Iterator[Proposal | Refusal]:
    """transpose -> relu, add, pad, concatenation, ... -> transpose  =>  the ops alone

    A region of ops that can run in any layout takes the one that leaves the fewest transposes.
    """
    return _relayout(graph, lambda op: not _rounds(op))


@graph_pass(Fidelity.ROUNDING)
def move_transposes_past_rounding(graph: Graph) -> Iterator[Proposal | Refusal]:
    """transpose -> logistic, mean, ... -> transpose  =>  the ops alone

    The same, for ops whose last bit can depend on where an element lies.
    """
    return _relayout(graph, lambda op: True, needs=_rounds)


def _rounds(op: Op) -> bool:
    return op.kind in _ORDER_MATTERS or (
        op.kind in _FLOAT_ORDER_MATTERS and op.out.dtype is DType.FLOAT32
    )


def _relayout(
    graph: Graph, allows: Callable[[Op], bool], needs: Callable[[Op], bool] = lambda op: True
) -> Iterator[Proposal | Refusal]:
    tried: set[tuple[Op, tuple[int, ...]]] = set()
    for transpose in [view for op in graph.ops if (view := Transpose.of(op))]:
        undone = tuple(np.argsort(transpose.order).tolist())
        for order, is_after in ((undone, True), (transpose.order, False)):

            def fits(op: Op, order: tuple[int, ...] = order) -> bool:
                return can_permute(op, order) and allows(op)

            if transpose.op not in graph.ops:
                break
            seeds = [
                op
                for op in (
                    _readers(transpose.out) if is_after else [transpose.op.input(0).producer]
                )
                if op and fits(op)
            ]
            whole = (
                {}
                if all((op, order) in tried for op in seeds)
                else _region(seeds, fits, order, (True, False))
            )
            tried.update((op, order) for op in whole)
            for region in (whole, _region(seeds, fits, order, (is_after,), _SMALL_REGION)):
                if (
                    transpose.op in graph.ops
                    and any(map(needs, region))
                    and all(op in graph.ops for op in region)
                ):
                    try:
                        yield _proposal(graph, region, order)
                    except DeclinedError as reason:
                        yield Refusal(transpose.op, str(reason))


def _readers(tensor: Tensor) -> list[Op]:
    return [reader for reader in tensor.readers if isinstance(reader, Op)]


def _region(
    seeds: Iterable[Op],
    fits: Callable[[Op], bool],
    order: Sequence[int],
    directions: Sequence[bool],
    most: int | None = None,
) -> dict[Op, None]:
    """The ops that can be reached from the seeds, forward (True), backward, or both ways."""
    region: dict[Op, None] = {}
    pending, seen = list(seeds), set[Tensor]()
    while pending and len(region) != most:
        op = pending.pop()
        if op in region or not fits(op):
            continue
        region[op] = None
        touched = [*op.outputs * (True in directions), *data_inputs(op) * (False in directions)]
        for tensor in (t for t in touched if t not in seen and len(t.shape or ()) == len(order)):
            seen.add(tensor)
            pending += _readers(tensor) * (True in directions)
            pending += [tensor.producer] if tensor.producer and False in directions else []
    return region


def _proposal(graph: Graph, region: dict[Op, None], order: tuple[int, ...]) -> Proposal:
    """Run the region on transposed tensors, and transpose back for every reader outside it."""
    ops = _in_running_order(region)
    twins: dict[Tensor, tuple[Tensor, list[int]]] = {}

    @cache
    def moved(tensor: Tensor) -> Tensor:
        return twins[tensor][0] if tensor in twins else transposed(tensor, order)

    for op in ops:
        outputs, own_order = permuted(op, order, moved)
        twins.update({old: (new, own_order) for old, new in zip(op.outputs, outputs, strict=True)})

    values: dict[Tensor, Tensor] = {}
    for old, (new, own_order) in twins.items():
        back = np.argsort(own_order).tolist()
        for reader in old.readers:
            following = Transpose.of(reader) if isinstance(reader, Op) else None
            if following:
                values[following.out] = transposed(new, [back[axis] for axis in following.order])
            elif old not in values and not (reader in region and _reads_as_data(reader, old)):
                values[old] = transposed(new, back)
    proposal = Proposal(ops[-1], values)
    change = Change(graph, proposal)
    before, after = (
        [op for op in side if op.kind == "TRANSPOSE"] for side in (change.old_ops, change.new_ops)
    )
    require(len(after) < len(before), "moving it would leave as many transposes")
    work = [sum(elements(op.out) for op in side) for side in (before, after)]
    require(work[1] <= work[0], "moving it would transpose more data")
    return proposal


def _reads_as_data(reader: object, tensor: Tensor) -> bool:
    return isinstance(reader, Op) and tensor in data_inputs(reader)


def _in_running_order(region: dict[Op, None]) -> list[Op]:
    """Ranks do not tell, since earlier moves have added ops."""
    waiting = {op: sum(t.producer in region for t in {*op.operands}) for op in region}
    ordered = [op for op, count in waiting.items() if not count]
    for op in ordered:
        for reader in (r for tensor in op.outputs for r in _readers(tensor) if r in region):
            waiting[reader] -= 1
            ordered += [reader] * (not waiting[reader])
    return ordered
