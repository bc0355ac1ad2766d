"""Joining tensors, and taking them apart."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from tflite_post.ir import DType, Graph, Op, Tensor
from tflite_post.ops.operands import ints
from tflite_post.rewrite import (
    DeclinedError,
    Fidelity,
    Proposal,
    Refusal,
    View,
    emit,
    graph_pass,
    require,
    require_unshared,
    reshape,
    rule,
)
from tflite_post.rewrite.build import emit_many
from tflite_post.views import Concatenation, Join, Slice

_MAX_NESTED_PARTS = 64  # each level of a nest copies those below it
_SPLITTABLE = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16, DType.INT32)


class Split(View):
    kinds = ("SPLIT", "SPLIT_V", "UNPACK")

    def parse(self) -> bool:
        op = self.op
        if op.kind == "UNPACK":
            axes = [op.options["axis"]]
        else:
            axes = ints(op.input(0 if op.kind == "SPLIT" else 2)) or []
        if not axes or not self.x.shape:
            return False
        self.axis: int = axes[0] % self.x.rank
        return True

    def mirrors(self, join: Join) -> bool:
        """Whether the two work along one axis, and both keep it or both do not."""
        return self.axis == join.axis and (self.op.kind == "UNPACK") == (join.op.kind == "PACK")


@rule(Fidelity.EXACT)
def flatten_concatenation(outer: Concatenation) -> Tensor | None:
    """concatenation(concatenation(a, b), c)  =>  concatenation(a, b, c)

    Empty parts go too.
    """
    parts: list[Tensor] = []
    nested = 0
    for part in outer.parts:
        inner = Concatenation.behind(part) if len(part.readers) == 1 else None
        if inner and inner.axis == outer.axis:
            parts += inner.parts
            nested += len(inner.parts)
            require(nested <= _MAX_NESTED_PARTS, "the inner ones have too many parts")
        elif outer.size(part) != 0:
            parts.append(part)
    if not parts or parts == outer.parts:
        return None
    return emit("CONCATENATION", *parts, axis=outer.axis)


@rule(Fidelity.EXACT)
def cancel_split_and_join(split: Split, join: Join) -> Tensor | None:
    """split -> concatenation  =>  nothing"""
    is_inverse = split.mirrors(join) and join.op.inputs == split.op.outputs
    return split.x if is_inverse else None


@rule(Fidelity.EXACT)
def cancel_join_and_split(join: Join, split: Split) -> list[Tensor] | None:
    """pack -> unpack  =>  nothing"""
    if not split.mirrors(join):
        return None
    sizes = list(map(join.size, join.parts))
    is_inverse = -1 not in sizes and sizes == list(map(join.size, split.op.outputs))
    return join.parts if is_inverse else None


@graph_pass(Fidelity.EXACT)
def slice_of_join(graph: Graph) -> Iterator[Proposal | Refusal]:
    """pack(a, b)[1]  =>  b"""
    # Not a local rule, which would go through all the parts again for each slice.
    for join in filter(None, map(Join.of, list(graph.ops))):
        readers = [reader for reader in join.out.readers if isinstance(reader, Op)]
        places = _places(join)
        for piece in filter(None, map(Slice.of, readers)):
            if piece.x is not join.out or piece.cut_axes != [join.axis]:
                continue
            if (at := places.get(piece.cells(join.axis))) is None:
                continue
            try:
                part = join.op.input(at)
                value = part if part.shape == piece.after else reshape(part, piece.after)
                yield Proposal(piece.op, {piece.out: value})
            except DeclinedError as reason:
                yield Refusal.of(piece.op, reason)


def _places(join: Join) -> dict[range | None, int]:
    """The position of each part, by the cells that it fills."""
    sizes = list(map(join.size, join.parts))
    bounds = pairwise(accumulate(sizes, initial=0))
    return {} if -1 in sizes else {range(*pair): at for at, pair in enumerate(bounds)}


@rule(Fidelity.EXACT)
def merge_slices(first: Slice, second: Slice) -> Tensor | None:
    """slice -> slice  =>  slice"""
    if not len(first.before) == len(first.after) == len(second.after):
        return None
    begins, sizes = [0] * len(first.before), list(first.before)
    for axis in {*first.cut_axes, *second.cut_axes}:
        outer, inner = first.cells(axis), second.cells(axis)
        if not outer or not inner or outer.step != 1 or inner.step != 1:
            return None
        begins[axis], sizes[axis] = outer.start + inner.start, len(inner)
    require_unshared(first.out)
    takes_other_sizes = -1 in second.after and first.op.kind == second.op.kind == "STRIDED_SLICE"
    require(not takes_other_sizes, "LiteRT's SLICE may refuse an input that was resized")
    return emit("SLICE", first.x, begins, sizes)


class _EqualSplit(NamedTuple):
    """`x` in equal parts along an axis."""

    x: Tensor
    axis: int
    num_parts: int
    drops_axis: bool

    def parts(self) -> list[Tensor]:
        x, axis, count, drops_axis = self
        if drops_axis:
            return emit_many(count, "UNPACK", x, num=count, axis=axis)
        return emit_many(count, "SPLIT", axis, x, num_splits=count)


@graph_pass(Fidelity.EXACT)
def slices_to_split(graph: Graph) -> Iterator[Proposal | Refusal]:
    """x[0], x[1], x[2]  =>  unpack(x)

    Equal slices along one axis become one SPLIT or UNPACK, if they take most of it.
    """
    siblings: dict[_EqualSplit, dict[int, Op]] = defaultdict(dict)
    for piece in filter(None, map(Slice.of, graph.ops)):
        if found := _as_part(piece):
            split, position = found
            siblings[split][position] = piece.op
    for split, ops in siblings.items():
        if len(ops) < 2 or 4 * len(ops) < 3 * split.num_parts:
            continue
        first = next(iter(ops.values()))
        if split.x.dtype not in _SPLITTABLE:
            yield Refusal(first, f"not every runtime can split {split.x.dtype.label}")
            continue
        parts = split.parts()
        yield Proposal(first, {op.out: parts[position] for position, op in ops.items()})


def _as_part(piece: Slice) -> tuple[_EqualSplit, int] | None:
    """The split of which a slice gives one part, and which."""
    axes = piece.cut_axes
    dropped = [axis for axis, item in enumerate(piece.index) if isinstance(item, int)]
    if len(axes) != 1 or dropped not in ([], axes):
        return None
    cells, size = piece.cells(axes[0]), piece.before[axes[0]]
    if not cells or cells.step != 1 or cells.start % len(cells) or size % len(cells):
        return None
    return _EqualSplit(piece.x, axes[0], size // len(cells), bool(dropped)), cells.start // len(
        cells
    )
