"""Pairs the tensors of any two models: by name and position, then by structural matching."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from tflite_post.analysis.weights import is_weight, unpacks
from tflite_post.ir import Graph, Model, Op, Tensor
from tflite_post.ops.effects import is_pure
from tflite_post.ops.kinds import LINEAR
from tflite_post.validate.pairing.pair import Pair, content
from tflite_post.validate.verdict import Check

Matches = Iterable[tuple[Op, Op]]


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
            if name in named and _may_agree(named[name], tensor):
                pair.join(named[name], tensor)
        _match_structure(pair)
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
    ours, theirs = ([op for op in graph.ops if op.options.graphs] for graph in (a, b))
    if [op.kind for op in ours] == [op.kind for op in theirs]:
        for old, new in zip(ours, theirs, strict=True):
            yield from zip(new.options.graphs, old.options.graphs, strict=False)


def _may_agree(a: Tensor, b: Tensor) -> bool:
    """Whether the shapes allow it. Two converter runs may give one name to different tensors."""
    if a.shape is None or b.shape is None:
        return True
    if len(a.shape) != len(b.shape):
        return False
    return all(m == n or -1 in (m, n) for m, n in zip(a.shape[1:], b.shape[1:], strict=True))


def _by_unique_name(graph: Graph) -> dict[str, Tensor]:
    tensors = graph.tensors()
    counts = Counter(tensor.name for tensor in tensors)
    return {tensor.name: tensor for tensor in tensors if tensor.name and counts[tensor.name] == 1}


def _pair_interface(pair: Pair, named: Mapping[str, Tensor], outcome: Check) -> None:
    for counterpart, tensor in _ends("input", pair.a.inputs, pair.b.inputs, named, outcome):
        pair.force(counterpart, tensor)
    for counterpart, tensor in _ends("output", pair.a.outputs, pair.b.outputs, named, outcome):
        pair.join_outputs(counterpart, tensor)
    paired = {counterpart for counterpart, _ in pair.outputs}
    for tensor in pair.a.outputs:
        if tensor not in paired:
            outcome.left_out.append(f"Only the first model has the output '{tensor.name}'.")


def _ends(
    side: str, ours: list[Tensor], theirs: list[Tensor], named: Mapping[str, Tensor], outcome: Check
) -> Iterator[tuple[Tensor, Tensor]]:
    """By name, which finds the inner tensor where a model was cut; else by position."""
    placed = dict(enumerate(ours)) if len(ours) == len(theirs) else {}
    for position, tensor in enumerate(theirs):
        counterpart = named.get(tensor.name) or placed.get(position)
        if counterpart is None:
            outcome.faults.append(f"The first model has nothing like the {side} '{tensor.name}'.")
            continue
        if placed and counterpart in ours and counterpart is not placed[position]:
            outcome.faults.append(f"The {side} '{tensor.name}' has moved to position {position}.")
        yield counterpart, tensor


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
    """A stale signature may point at a tensor that has no counterpart, such as a constant."""
    return pair.counterparts[b] is a if b in pair.counterparts else a not in pair.taken


def _changed_ends(pair: Pair) -> Iterator[str]:
    """A changed type or shape is no fault, but the report must mention it."""
    for a, b in (*pair.inputs.items(), *pair.outputs):
        if a.dtype is not b.dtype:
            yield f"'{b.name}' went from {a.dtype.label} to {b.dtype.label}, and was converted."
    for a, b in pair.inputs.items():
        if a.shape != b.shape:
            before, after = ([] if t.shape is None else list(t.shape) for t in (a, b))
            yield f"'{b.name}' went from {before} to {after}, and both models were given that."


def _match_structure(pair: Pair) -> None:
    """Pair the results of ops with the same wiring, place among impure ops, or weights."""
    if _is_complete(pair):
        return
    alike = _alike(pair, lambda op: op.kind in LINEAR and any(map(is_weight, op.operands[1:2])))
    for old, new in (*_wired_alike(pair), *_impure_ops(pair), *alike):
        for a, b in zip(old.outputs, new.outputs, strict=False):
            if a.shape == b.shape and not (a.name and b.name):
                pair.join(a, b)


def guess_inner_pairs(pair: Pair, refuted: set[Tensor]) -> None:
    """Pairs both ends of ops that look alike, so that an argmax is no part of a region.

    A rewrite may have moved such an op, so a guess that fails is no fault.
    """
    if _is_complete(pair):
        return
    for old, new in _alike(pair, is_pure):
        ends = zip((*old.operands, *old.outputs), (*new.operands, *new.outputs), strict=True)
        for a, b in ends:
            if a.producer and b.producer and b not in refuted and pair.join(a, b):
                pair.guesses.add(b)


def _is_complete(pair: Pair) -> bool:
    return all(t in pair.counterparts or is_weight(t) for op in pair.b.ops for t in op.outputs)


def _wired_alike(pair: Pair) -> Matches:
    """Ops may differ in kind, but not two that are linked: those may have changed places."""
    if len(pair.a.ops) != len(pair.b.ops) or _wiring(pair.a) != _wiring(pair.b):
        return ()
    matches = list(zip(pair.a.ops, pair.b.ops, strict=True))
    other = {new for old, new in matches if old.kind != new.kind}
    if any(tensor.producer in other for op in other for tensor in op.operands):
        return ()
    # Parallel branches may have been put in another order.
    ours = {_op_key(op) for op in pair.a.ops}
    moved = (_op_key(new) in ours for old, new in matches if _op_key(old) != _op_key(new))
    return () if sum(moved) > 1 else matches


def _wiring(graph: Graph) -> list[set[int]]:
    """For each op, the positions of those that it reads."""
    return [{graph.ops[t.producer] for t in op.operands if t.producer} for op in graph.ops]


def _impure_ops(pair: Pair) -> Matches:
    ours, theirs = ([op for op in graph.ops if not is_pure(op)] for graph in (pair.a, pair.b))
    if [op.kind for op in ours] != [op.kind for op in theirs]:
        return ()
    return zip(ours, theirs, strict=True)


def _alike(pair: Pair, is_wanted: Callable[[Op], bool]) -> Iterator[tuple[Op, Op]]:
    """Ops with the same key, in order, where both graphs have as many."""
    groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((pair.a, pair.b)):
        for op in filter(is_wanted, graph.ops):
            groups[_op_key(op)][side].append(op)
    for ours, theirs in groups.values():
        if len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)


def _op_key(op: Op) -> Hashable:
    """All of an op but where its inputs come from."""
    options = None if op.options.graphs else op.options
    return (
        op.kind,
        options,
        tuple(map(_tensor_key, op.operands)),
        tuple(map(_tensor_key, op.outputs)),
    )


def _tensor_key(tensor: Tensor) -> Hashable:
    if unpacks(tensor.producer) and is_weight(tensor):
        return _tensor_key(tensor.producer.input(0))
    return tensor.encoding, content(tensor)
