"""Pairs tensors that no name pairs, by the ops that give them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from tflite_post.analysis.weights import is_weight, unpacks
from tflite_post.ir import Graph, Op, Tensor
from tflite_post.ops.effects import is_pure
from tflite_post.ops.kinds import LINEAR
from tflite_post.validate.pairing import Pair, content

Matches = Iterable[tuple[Op, Op]]


def pair_by_structure(pair: Pair) -> None:
    """Where the wiring is the same, the unknown ops line up, or an op has the same weights."""
    if _is_complete(pair):
        return
    alike = _alike(pair, lambda op: op.kind in LINEAR and any(map(is_weight, op.operands[1:2])))
    for old, new in (*_wired_alike(pair), *_unknown_ops(pair), *alike):
        for a, b in zip(old.outputs, new.outputs, strict=False):
            if a.shape == b.shape and not (a.name and b.name):
                pair.join(a, b)


def guess(pair: Pair, refuted: set[Tensor]) -> None:
    """Pairs both ends of ops that look alike, so that an argmax is no part of a stretch.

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
    return all(t in pair.twins or is_weight(t) for op in pair.b.ops for t in op.outputs)


def _wired_alike(pair: Pair) -> Matches:
    """Ops may differ in kind, but not two that are linked: those may have changed places."""
    if len(pair.a.ops) != len(pair.b.ops) or _wiring(pair.a) != _wiring(pair.b):
        return ()
    matches = list(zip(pair.a.ops, pair.b.ops, strict=True))
    other = {new for old, new in matches if old.kind != new.kind}
    if any(tensor.producer in other for op in other for tensor in op.operands):
        return ()
    # Parallel branches may have been put in another order.
    ours = {_recipe(op) for op in pair.a.ops}
    moved = (_recipe(new) in ours for old, new in matches if _recipe(old) != _recipe(new))
    return () if sum(moved) > 1 else matches


def _wiring(graph: Graph) -> list[set[int]]:
    """For each op, the positions of those that it reads."""
    return [{graph.ops[t.producer] for t in op.operands if t.producer} for op in graph.ops]


def _unknown_ops(pair: Pair) -> Matches:
    ours, theirs = ([op for op in graph.ops if not is_pure(op)] for graph in (pair.a, pair.b))
    if [op.kind for op in ours] != [op.kind for op in theirs]:
        return ()
    return zip(ours, theirs, strict=True)


def _alike(pair: Pair, is_wanted: Callable[[Op], bool]) -> Iterator[tuple[Op, Op]]:
    """Ops of one recipe, in order, where both graphs have as many."""
    groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((pair.a, pair.b)):
        for op in filter(is_wanted, graph.ops):
            groups[_recipe(op)][side].append(op)
    for ours, theirs in groups.values():
        if len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)


def _recipe(op: Op) -> Hashable:
    """All of an op but where its inputs come from."""
    options = None if op.options.graphs else op.options
    return op.kind, options, tuple(map(_looks, op.operands)), tuple(map(_looks, op.outputs))


def _looks(tensor: Tensor) -> Hashable:
    if unpacks(tensor.producer) and is_weight(tensor):
        return _looks(tensor.producer.input(0))
    return tensor.encoding, content(tensor)
