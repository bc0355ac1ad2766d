"""Joining tensors, and taking them apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import ClassVar

from tflite_post.analysis.operands import ints
from tflite_post.ir import Graph, Op, Tensor
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    View,
    emit,
    graph_pass,
    require_unshared,
    reshape,
    rule,
)
from tflite_post.rewrite.build import emit_many
from tflite_post.views import Slice


class Join(View):
    """CONCATENATION or PACK along `axis`, of parts that share its quantization."""

    kinds: ClassVar[Collection[str]] = ("CONCATENATION", "PACK")

    def parse(self) -> bool:
        self.parts = self.op.operands
        if not self.out.shape or self.op.options.get("fused_activation_function"):
            return False
        self.axis: int = self.op.options["axis"] % len(self.out.shape)
        return all(part.encoding == self.out.encoding for part in self.parts)

    def size(self, part: Tensor) -> int:
        return 1 if self.op.kind == "PACK" else (part.shape or ())[self.axis]


class Concatenation(Join):
    kinds = ("CONCATENATION",)


class Parting(View):
    kinds = ("SPLIT", "SPLIT_V", "UNPACK")


@rule(Fidelity.EXACT)
def flatten_concatenation(outer: Concatenation) -> Tensor | None:
    """concatenation(concatenation(a, b), c)  =>  concatenation(a, b, c)

    Empty parts go too.
    """
    parts: list[Tensor] = []
    for part in outer.parts:
        inner = Concatenation.behind(part)
        is_nested = inner and inner.axis == outer.axis and len(part.readers) == 1
        parts += inner.parts if inner and is_nested else [part] * (outer.size(part) != 0)
    return (
        emit("CONCATENATION", *parts, axis=outer.axis) if parts and parts != outer.parts else None
    )


@rule(Fidelity.EXACT)
def cancel_split_and_join(parting: Parting, join: Join) -> Tensor | None:
    """split -> concatenation  =>  nothing"""
    if tuple(join.parts) != parting.op.outputs or not _is_inverse(join, parting):
        return None
    return parting.x


@rule(Fidelity.EXACT)
def cancel_join_and_split(join: Join, parting: Parting) -> list[Tensor] | None:
    """pack -> unpack  =>  nothing"""
    sizes = (
        [list(map(join.size, parts)) for parts in (join.parts, parting.op.outputs)]
        if _is_inverse(join, parting)
        else None
    )
    return join.parts if sizes and sizes[0] == sizes[1] and -1 not in sizes[0] else None


def _is_inverse(join: Join, parting: Parting) -> bool:
    op, rank = parting.op, len(parting.x.shape or ())
    if (op.kind == "UNPACK") != (join.op.kind == "PACK") or rank != len(join.out.shape or ()):
        return False
    axes = (
        [op.options["axis"]]
        if op.kind == "UNPACK"
        else ints(op.input(0 if op.kind == "SPLIT" else 2))
    )
    return axes is not None and axes[0] % rank == join.axis


@rule(Fidelity.EXACT)
def slice_of_join(join: Join, piece: Slice) -> Tensor | None:
    """pack(a, b)[1]  =>  b"""
    sizes = list(map(join.size, join.parts))
    if piece.cut_axes != [join.axis] or -1 in sizes:
        return None
    for part, size, end in zip(join.parts, sizes, accumulate(sizes), strict=True):
        if piece.cells(join.axis) == range(end - size, end):
            return part if part.shape == piece.after else reshape(part, piece.after)
    return None


@rule(Fidelity.EXACT)
def merge_slices(first: Slice, second: Slice) -> Tensor | None:
    """slice -> slice  =>  slice"""
    if not len(first.before) == len(first.after) == len(second.after):
        return None
    begins, sizes = [0] * len(first.before), [-1] * len(first.before)
    for axis in {*first.cut_axes, *second.cut_axes}:
        outer, inner = first.cells(axis), second.cells(axis)
        if not outer or not inner or outer.step != 1 or inner.step != 1:
            return None
        begins[axis], sizes[axis] = outer.start + inner.start, len(inner)
    require_unshared(first.out)
    sizes = [full if size == -1 else size for size, full in zip(sizes, first.before, strict=True)]
    return emit("SLICE", first.x, begins, sizes)


@graph_pass(Fidelity.EXACT)
def slices_to_split(graph: Graph) -> Iterator[Proposal]:
    """x[0], x[1], x[2]  =>  unpack(x)

    Equal slices along one axis become one SPLIT or UNPACK, if they take most of it.
    """
    siblings: dict[tuple[Tensor, int, int, bool], dict[int, Op]] = defaultdict(dict)
    for piece in filter(None, map(Slice.of, graph.ops)):
        if len(axes := piece.cut_axes) == 1 and (cells := piece.cells(axes[0])) and cells.step == 1:
            dropped = [axis for axis, item in enumerate(piece.index) if isinstance(item, int)]
            if dropped in ([], axes) and not (
                cells.start % len(cells) or piece.before[axes[0]] % len(cells)
            ):
                siblings[piece.x, axes[0], len(cells), bool(dropped)][cells.start // len(cells)] = (
                    piece.op
                )
    for (x, axis, size, drops_axis), ops in siblings.items():
        count, first = (x.shape or ())[axis] // size, next(iter(ops.values()))
        if (
            len(ops) > 1
            and 4 * len(ops) >= 3 * count
            and all(op.input(0) is x for op in ops.values())
        ):
            if drops_axis:
                parts = emit_many(count, "UNPACK", x, num=count, axis=axis)
            else:
                parts = emit_many(count, "SPLIT", axis, x, num_splits=count)
            yield Proposal(first, {op.out: parts[at] for at, op in ops.items()})
