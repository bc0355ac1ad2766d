"""Which tensor of one model stands for which of the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard

from tflite_post.analysis.effects import is_pure
from tflite_post.ir import Graph, Model, Op, Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.validate.verdict import Check

Touched = Mapping[int, set[tuple[str, Fidelity]]]
"""The rules that touched each op of the original, by its number."""


class Lineage(NamedTuple):
    """What an optimization knows of one graph of its result."""

    original: int
    origins: Sequence[int | None]  # for each tensor, the original's that has the same value
    touched: Touched


class Pair:
    """A graph of each model. `twins` maps tensors of `b` to those of `a`."""

    def __init__(self, a: Graph, b: Graph, touched: Touched | None = None) -> None:
        self.a, self.b, self.touched = a, b, touched
        self.twins: dict[Tensor, Tensor] = {}
        self._taken: set[Tensor] = set()

    def join(self, a: Tensor | None, b: Tensor) -> None:
        if a and b not in self.twins and a not in self._taken and not _is_weight(a, b):
            self.force(a, b)

    def force(self, a: Tensor, b: Tensor) -> None:
        self.twins[b] = a
        self._taken.add(a)


def _is_weight(*tensors: Tensor) -> bool:
    """Constants are compared as part of the ops that read them, also when they are packed."""
    return any(
        t.is_constant or (unpacks(t.producer) and _is_weight(t.producer.input(0))) for t in tensors
    )


def unpacks(op: Op | None) -> TypeGuard[Op]:
    return op is not None and op.kind in ("DEQUANTIZE", "DENSIFY") and not op.is_opaque


def by_lineage(a: Model, b: Model, lineages: Sequence[Lineage]) -> Iterator[Pair]:
    for graph, lineage in zip(b.graphs, lineages, strict=True):
        pair = Pair(a.graphs[lineage.original], graph, lineage.touched)
        originals = {tensor.origin: tensor for tensor in pair.a.tensors()}
        origins = dict(enumerate(lineage.origins))
        for tensor in (*graph.inputs, *graph.outputs):
            if twin := originals.get(origins[tensor.origin or 0]):
                pair.force(twin, tensor)
        for op in graph.ops:
            for tensor in op.outputs:
                pair.join(originals.get(origins[tensor.origin or 0]), tensor)
        yield pair


def by_names(a: Model, b: Model, outcome: Check) -> Iterator[Pair]:
    """Pairs any two models, and notes where their interfaces disagree."""
    faults, left_out = outcome.faults, outcome.left_out
    graphs = dict(zip(b.graphs, a.graphs, strict=False)) if len(a.graphs) == len(b.graphs) else {}
    graphs[b.graphs[0]] = a.graphs[0]
    ours, theirs = ({signature.key: signature for signature in m.signatures} for m in (a, b))
    graphs.update({theirs[key].graph: ours[key].graph for key in theirs if key in ours})
    left_out += [
        f"Only one model has the signature '{key}'." for key in sorted(ours.keys() ^ theirs.keys())
    ]

    for graph, original in graphs.items():
        pair = Pair(original, graph)
        named = _by_unique_name(original)
        _pair_ends(pair, "input", (original.inputs, graph.inputs), named, faults, left_out)
        _pair_ends(pair, "output", (original.outputs, graph.outputs), named, faults, left_out)
        for name, tensor in _by_unique_name(graph).items():
            pair.join(named.get(name), tensor)
        _pair_by_position(pair)
        for key in (key for key in theirs if key in ours and theirs[key].graph is graph):
            for before, after in (
                (ours[key].inputs, theirs[key].inputs),
                (ours[key].outputs, theirs[key].outputs),
            ):
                moved = [
                    k for k in after if k in before and pair.twins.get(after[k]) is not before[k]
                ]
                faults += [f"Signature '{key}' gives '{k}' to another tensor." for k in moved]
        yield pair


def _by_unique_name(graph: Graph) -> dict[str, Tensor]:
    tensors = graph.tensors()
    counts = Counter(tensor.name for tensor in tensors)
    return {tensor.name: tensor for tensor in tensors if tensor.name and counts[tensor.name] == 1}


def _pair_ends(
    pair: Pair,
    side: str,
    ends: tuple[list[Tensor], list[Tensor]],
    named: dict[str, Tensor],
    faults: list[str],
    left_out: list[str],
) -> None:
    """By name, which finds the inner tensor where a model was cut; else by position."""
    ours, theirs = ends
    placed = dict(enumerate(ours)) if len(ours) == len(theirs) else {}
    for position, tensor in enumerate(theirs):
        twin = named.get(tensor.name) or placed.get(position)
        if twin is None:
            faults.append(f"The first model has nothing like the {side} '{tensor.name}'.")
            continue
        if twin in placed.values() and twin is not placed[position]:
            faults.append(f"The {side} '{tensor.name}' has moved to position {position}.")
        pair.force(twin, tensor)
    if side == "output":
        absent = [tensor for tensor in ours if tensor not in pair.twins.values()]
        left_out += [f"Only the first model has the output '{tensor.name}'." for tensor in absent]


def _pair_by_position(pair: Pair) -> None:
    """For tensors without names: where the ops line up, or at least the unknown ones do."""
    graphs = (pair.a, pair.b)
    everything = [list(graph.ops) for graph in graphs]
    for ours, theirs in (everything, [[op for op in ops if not is_pure(op)] for ops in everything]):
        if [op.kind for op in ours] == [op.kind for op in theirs]:
            for old, new in zip(ours, theirs, strict=True):
                for a, b in zip(old.outputs, new.outputs, strict=False):
                    if a.shape == b.shape and not (a.name and b.name):
                        pair.join(a, b)
