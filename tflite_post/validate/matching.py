"""Pairs any two models by their names and interfaces, and notes where those disagree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from tflite_post.ir import Graph, Model, Op, Tensor
from tflite_post.validate.likeness import pair_by_structure
from tflite_post.validate.pairing import Pair, may_agree
from tflite_post.validate.verdict import Check


def by_names(a: Model, b: Model, outcome: Check) -> Iterator[Pair]:
    graphs = _paired_graphs(a, b)
    keys = [{signature.key for signature in model.signatures} for model in (a, b)]
    for key in sorted(keys[0] ^ keys[1]):
        outcome.left_out.append(f"Only one model has the signature '{key}'.")
    for graph in b.reachable(list(graphs)):
        if graph not in graphs:
            label = repr(graph.name) if graph.name else b.graphs.index(graph)
            outcome.left_out.append(f"The first model has nothing like subgraph {label}.")

    for graph, original in graphs.items():
        pair = Pair(original, graph)
        named = _by_unique_name(original)
        _pair_interface(pair, named, outcome)
        for name, tensor in _by_unique_name(graph).items():
            if name in named and may_agree(named[name], tensor):
                pair.join(named[name], tensor)
        pair_by_structure(pair)
        outcome.faults += _signature_faults(a, b, pair)
        if graph in b.entries:
            outcome.checked += _changed_ends(pair)
        yield pair


def _paired_graphs(a: Model, b: Model) -> dict[Graph, Graph]:
    """For graphs of `b`, those of `a`: by signature, then by who calls them, then by position."""
    keyed = {signature.key: signature.graph for signature in a.signatures}
    graphs = {b.graphs[0]: a.graphs[0]}
    graphs |= {s.graph: keyed[s.key] for s in b.signatures if s.key in keyed}
    placed = dict(zip(b.graphs, a.graphs, strict=True)) if len(a.graphs) == len(b.graphs) else {}
    for graph in b.by_calls():
        if graph not in graphs and graph in placed and placed[graph] not in graphs.values():
            graphs[graph] = placed[graph]
        if graph in graphs:
            for callee, original in _paired_callees(graphs[graph], graph):
                if original not in graphs.values():
                    graphs.setdefault(callee, original)
    return graphs


def _paired_callees(a: Graph, b: Graph) -> Iterator[tuple[Graph, Graph]]:
    def calls(graph: Graph) -> list[Op]:
        return [op for op in graph.ops if op.options.graphs]

    ours, theirs = calls(a), calls(b)
    if [op.kind for op in ours] == [op.kind for op in theirs]:
        for old, new in zip(ours, theirs, strict=True):
            yield from zip(new.options.graphs, old.options.graphs, strict=False)


def _by_unique_name(graph: Graph) -> dict[str, Tensor]:
    tensors = graph.tensors()
    counts = Counter(tensor.name for tensor in tensors)
    return {tensor.name: tensor for tensor in tensors if tensor.name and counts[tensor.name] == 1}


def _pair_interface(pair: Pair, named: Mapping[str, Tensor], outcome: Check) -> None:
    for twin, tensor in _ends("input", pair.a.inputs, pair.b.inputs, named, outcome):
        pair.force(twin, tensor)
    for twin, tensor in _ends("output", pair.a.outputs, pair.b.outputs, named, outcome):
        pair.join_outputs(twin, tensor)
    paired = {twin for twin, _ in pair.outputs}
    for tensor in pair.a.outputs:
        if tensor not in paired:
            outcome.left_out.append(f"Only the first model has the output '{tensor.name}'.")


def _ends(
    side: str, ours: list[Tensor], theirs: list[Tensor], named: Mapping[str, Tensor], outcome: Check
) -> Iterator[tuple[Tensor, Tensor]]:
    """By name, which finds the inner tensor where a model was cut; else by position."""
    placed = dict(enumerate(ours)) if len(ours) == len(theirs) else {}
    for position, tensor in enumerate(theirs):
        twin = named.get(tensor.name) or placed.get(position)
        if twin is None:
            outcome.faults.append(f"The first model has nothing like the {side} '{tensor.name}'.")
            continue
        if placed and twin in ours and twin is not placed[position]:
            outcome.faults.append(f"The {side} '{tensor.name}' has moved to position {position}.")
        yield twin, tensor


def _signature_faults(a: Model, b: Model, pair: Pair) -> Iterator[str]:
    originals = {signature.key: signature for signature in a.signatures}
    for new in b.signatures_of(pair.b):
        if (old := originals.get(new.key)) is None:
            continue
        for before, after in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
            for key, tensor in after.items():
                if key in before and not _stands_for(pair, before[key], tensor):
                    yield f"Signature '{new.key}' gives '{key}' to another tensor."


def _stands_for(pair: Pair, a: Tensor, b: Tensor) -> bool:
    """A stale signature may point at a tensor that has no twin, such as a constant."""
    if b in pair.twins:
        return pair.twins[b] is a
    return not pair.has_twin(a)


def _changed_ends(pair: Pair) -> Iterator[str]:
    """These are no faults, but a reader of the verdict must know of them."""
    inputs = [(pair.twins[tensor], tensor) for tensor in pair.b.inputs if tensor in pair.twins]
    for a, b in (*inputs, *pair.outputs):
        if a.dtype is not b.dtype:
            yield f"'{b.name}' went from {a.dtype.label} to {b.dtype.label}, and was converted."
    for a, b in inputs:
        if a.shape != b.shape:
            before, after = list(a.shape or ()), list(b.shape or ())
            yield f"'{b.name}' went from {before} to {after}, and both models were given that."
