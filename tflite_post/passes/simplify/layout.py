"""Layout is decided for a whole region at once: around a residual fork no single move helps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from tflite_post.ir import DType, Graph, Op, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.cost import elements
from tflite_post.passes.simplify.axes import can_permute, data_inputs, permuted
from tflite_post.passes.simplify.transposes import transposed
from tflite_post.rewrite import (
    DeclinedError,
    Fidelity,
    Proposal,
    Refusal,
    graph_pass,
    require,
    reshape,
)
from tflite_post.rewrite.build import can_spell
from tflite_post.rewrite.change import Change
from tflite_post.views import Reshape, Transpose
from tflite_post.views.movement import inverse_of, keeps_order

Perm = tuple[int, ...]

# In another layout these ops add up in another order, or round a tie the other way.
_ORDER_MATTERS = kinds.kinds(
    """CUMSUM L2_NORMALIZATION LOG_SOFTMAX MEAN QUANTIZE REDUCE_PROD RESIZE_BILINEAR SOFTMAX SUM"""
)
_SMALL_REGION = 32  # the most ops in a small region, and the most neighbours of each


@graph_pass(Fidelity.EXACT)
def move_transposes(graph: Graph) -> Iterator[Proposal | Refusal]:
    """transpose -> relu, add, pad, concatenation, ... -> transpose  =>  the ops alone

    A region of ops that can run in any layout takes the one that leaves the fewest transposes.
    """
    return _relayout(graph, past_rounding=False)


@graph_pass(Fidelity.ROUNDING)
def move_transposes_past_rounding(graph: Graph) -> Iterator[Proposal | Refusal]:
    """transpose -> logistic, mean, ... -> transpose  =>  the ops alone

    The same, for ops whose last bit can depend on where an element lies.
    """
    return _relayout(graph, past_rounding=True)


def rounds(op: Op) -> bool:
    """Whether the last bit of its result can depend on the layout."""
    if op.kind == "ADD" and op.out.dtype is DType.UINT8:  # its kernel varies with the broadcast
        return len({t.shape for t in op.operands if set(t.dims) - {1}}) > 1
    is_float = op.out.dtype is DType.FLOAT32
    return op.kind in _ORDER_MATTERS or (is_float and op.kind in kinds.PLACE_MATTERS)


def _relayout(graph: Graph, past_rounding: bool) -> Iterator[Proposal | Refusal]:
    """Tries the regions that have an op which rounds, or else those that have none."""
    regions = _Regions(lambda op: past_rounding or not rounds(op))
    for transpose in [view for op in graph.ops if (view := Transpose.of(op))]:
        for region, perm in regions.around(transpose.op, transpose.order):
            if region and (not past_rounding or any(map(rounds, region))):
                try:
                    yield _proposal(graph, region, perm)
                except DeclinedError as reason:
                    yield Refusal.of(transpose.op, reason)
            if transpose.op not in graph.ops:
                break


class _Regions:
    """Finds sets of ops that could change their layout together, in linear time overall."""

    def __init__(self, allows: Callable[[Op], bool]) -> None:
        self.fits = cache(lambda op, perm: can_permute(op, perm) and allows(op))
        self.tried: set[tuple[Op, Perm]] = set()

    def around(self, transpose: Op, perm: Perm) -> Iterator[tuple[list[Op], Perm]]:
        """The regions on each side of a transpose: all connected ops, then only those nearby."""
        if transpose.out.producer is not transpose:  # an earlier move took it away
            return
        for step, new_perm in ((_after, inverse_of(perm)), (_before, perm)):
            yield self._whole(list(step(transpose)), new_perm), new_perm
            yield self._near(list(step(transpose)), new_perm, step), new_perm

    def _whole(self, seeds: list[Op], perm: Perm) -> list[Op]:
        seen: set[Tensor] = set()

        def neighbours(op: Op) -> Iterator[Op]:
            for tensor in (*op.outputs, *data_inputs(op)):
                if tensor not in seen and tensor.rank == len(perm):
                    seen.add(tensor)
                    yield from _readers(tensor)
                    yield from filter(None, [tensor.producer])

        region = []
        for op in _walk(seeds, partial(self.fits, perm=perm), neighbours):
            if (op, perm) in self.tried:
                return []
            self.tried.add((op, perm))
            region.append(op)
        return region

    def _near(self, seeds: list[Op], perm: Perm, step: Callable[[Op], Iterable[Op]]) -> list[Op]:
        def fits(op: Op) -> bool:
            return _is_narrow(op) and self.fits(op, perm=perm)

        return list(islice(_walk(seeds, fits, step), _SMALL_REGION))


def _walk(
    seeds: list[Op], fits: Callable[[Op], bool], neighbours: Callable[[Op], Iterable[Op]]
) -> Iterator[Op]:
    pending, seen = list(seeds), set[Op]()
    while pending:
        op = pending.pop()
        if op not in seen and fits(op):
            seen.add(op)
            yield op
            pending += neighbours(op)


def _is_narrow(op: Op) -> bool:
    is_small = len(op.inputs) + len(op.outputs) <= _SMALL_REGION
    return is_small and all(len(tensor.readers) <= _SMALL_REGION for tensor in op.outputs)


def _readers(tensor: Tensor) -> list[Op]:
    return [reader for reader in tensor.readers if isinstance(reader, Op)]


def _after(op: Op) -> list[Op]:
    return [reader for tensor in op.outputs for reader in _readers(tensor)]


def _before(op: Op) -> list[Op]:
    inputs = op.operands[:1] if op.kind == "TRANSPOSE" else data_inputs(op)
    return [tensor.producer for tensor in inputs if tensor.producer]


def _proposal(graph: Graph, region: list[Op], perm: Perm) -> Proposal:
    """Run the region on transposed tensors, and transpose back for every reader outside it."""
    ops = _in_running_order(region)
    counterparts: dict[Tensor, tuple[Tensor, Perm]] = {}  # each with the perm that takes it back

    @cache
    def moved(tensor: Tensor) -> Tensor:
        return counterparts[tensor][0] if tensor in counterparts else _in_layout(tensor, perm)

    for op in ops:
        outputs, own_perm = permuted(op, perm, moved)
        for old, new in zip(op.outputs, outputs, strict=True):
            counterparts[old] = new, inverse_of(own_perm)

    inner_reads = {(op, tensor) for op in ops for tensor in data_inputs(op)}
    values: dict[Tensor, Tensor] = {}
    for old, (new, back) in counterparts.items():
        for reader in old.readers:
            if isinstance(reader, Op) and (value := _read_from_new(reader, old, new, back)):
                values[reader.out] = value
            elif old not in values and (reader, old) not in inner_reads:
                values[old] = _in_layout(new, back)
    proposal = Proposal(ops[-1], values)
    _require_gain(Change(graph, proposal))
    return proposal


def _in_layout(x: Tensor, perm: Sequence[int]) -> Tensor:
    """`x` transposed. Where only axes of size 1 move, other rules spell that as a reshape."""
    before = x.dims
    after = tuple(before[axis] for axis in perm)
    if Transpose.behind(x) or not (keeps_order(before, perm) and can_spell(after)):
        return transposed(x, perm)
    previous = Reshape.behind(x)
    return reshape(previous.x if previous else x, after)


def _read_from_new(reader: Op, old: Tensor, new: Tensor, back: Perm) -> Tensor | None:
    """The result of a reader of `old` that can just as well start from `new`."""
    if transpose := Transpose.of(reader):
        return _in_layout(new, [back[axis] for axis in transpose.order])
    last = Reshape.of(reader) if reader.kind in kinds.RESHAPES else None
    if last and last.x is old and keeps_order(new.dims, back) and can_spell(last.after):
        return reshape(new, last.after)
    return None


def _require_gain(change: Change) -> None:
    before = [op for op in change.old_ops if op.kind == "TRANSPOSE"]
    after = [op for op in change.new_ops if op.kind == "TRANSPOSE"]
    require(len(after) < len(before), "moving it would leave as many transposes")
    moved_before, moved_after = (sum(elements(op.out) for op in ops) for ops in (before, after))
    require(moved_after <= moved_before, "moving it would transpose more data")


def _in_running_order(region: list[Op]) -> list[Op]:
    """Sorted anew, since the graph's own order is stale once earlier moves have added ops."""
    members = set(region)
    waiting = {op: sum(t.producer in members for t in set(op.operands)) for op in region}
    ordered = [op for op in region if not waiting[op]]
    for op in ordered:
        for reader in filter(members.__contains__, _after(op)):
            waiting[reader] -= 1
            if not waiting[reader]:
                ordered.append(reader)
    return ordered
