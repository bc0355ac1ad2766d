"""Which tensor of one model stands for which of the other."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Graph, Model, Shape, Tensor
from tflite_post.rewrite import Fidelity

Touched = Mapping[int, set[tuple[str, Fidelity]]]
"""The rules that touched each op of the original, by its number."""


class Lineage(NamedTuple):
    """What an optimization knows of one graph of its result."""

    original: int
    origins: Sequence[int | None]  # for each tensor, the original's that has the same value
    touched: Touched
    orders: Mapping[int, tuple[int, ...]]  # for a tensor that has that value transposed
    pinned: Mapping[int, Shape]  # the only shapes at which these inputs of the original are run

    @classmethod
    def of(
        cls, graph: Graph, original: int, touched: Touched, pinned: Mapping[int, Shape]
    ) -> Lineage:
        tensors = graph.tensors()
        orders = {number: tensor.order for number, tensor in enumerate(tensors) if tensor.order}
        return cls(original, [tensor.origin for tensor in tensors], touched, orders, pinned)

    def apply(self, a: Model, graph: Graph) -> None:
        """Tell both models, read anew from their files, what a file cannot hold."""
        for tensor in a.graphs[self.original].inputs:
            tensor.shape = self.pinned.get(tensor.origin or 0, tensor.shape)
        for tensor in (*graph.inputs, *graph.outputs):
            tensor.order = self.orders.get(tensor.origin or 0, ())


class Pair:
    """A graph of each model. `counterparts` maps tensors of `b` to those of `a`."""

    def __init__(self, a: Graph, b: Graph, lineage: Lineage | None = None) -> None:
        self.a, self.b = a, b
        self.touched = lineage.touched if lineage else None
        self.number = lineage.original if lineage else 0  # of `a`, where rules touched it
        self.pinned = lineage.pinned if lineage else {}
        self.counterparts: dict[Tensor, Tensor] = {}
        self.outputs: list[tuple[Tensor, Tensor]] = []  # those of `b`, each after that of `a`
        self.guesses: set[Tensor] = set()  # tensors of `b` whose counterpart is in doubt
        self._taken: set[Tensor] = set()

    def has_counterpart(self, a: Tensor) -> bool:
        return a in self._taken

    def join(self, a: Tensor, b: Tensor) -> bool:
        """Pair two inner tensors, and say so, unless one is taken or is a weight.

        Weights are compared as part of the ops that read them.
        """
        if b in self.counterparts or a in self._taken or is_weight(a) or is_weight(b):
            return False
        self.force(a, b)
        return True

    def join_outputs(self, a: Tensor, b: Tensor) -> None:
        """An output may have a counterpart already: it is an input too, or is returned twice."""
        self.outputs.append((a, b))
        if b not in self.counterparts:
            self.force(a, b)

    def force(self, a: Tensor, b: Tensor) -> None:
        self.counterparts[b] = a
        self._taken.add(a)


def content(tensor: Tensor) -> Hashable:
    """All that makes a constant or a variable what it is, but its encoding."""
    details = tensor.extras.details
    scales = details and tuple(t and content(t) for t in (details.scales, details.zero_points))
    extras = tensor.extras.sparsity, tensor.extras.external_buffer, details and details.payload
    return tensor.dtype, tensor.shape, tensor.data, tensor.is_variable, extras, scales


def may_agree(a: Tensor, b: Tensor) -> bool:
    """Whether the shapes allow it. Two converter runs may give one name to different tensors."""
    if a.shape is None or b.shape is None:
        return True
    if len(a.shape) != len(b.shape):
        return False
    return all(m == n or -1 in (m, n) for m, n in zip(a.shape[1:], b.shape[1:], strict=True))


def by_lineage(a: Model, b: Model, lineages: Sequence[Lineage]) -> Iterator[Pair]:
    for graph, lineage in zip(b.graphs, lineages, strict=True):
        pair = Pair(a.graphs[lineage.original], graph, lineage)
        originals = {tensor.origin: tensor for tensor in pair.a.tensors()}
        counterparts = {
            number: originals.get(origin) for number, origin in enumerate(lineage.origins)
        }
        for tensor in graph.inputs:
            if counterpart := counterparts[tensor.origin or 0]:
                pair.force(counterpart, tensor)
        for tensor in graph.outputs:
            if counterpart := counterparts[tensor.origin or 0]:
                pair.join_outputs(counterpart, tensor)
        for tensor in (tensor for op in graph.ops for tensor in op.outputs):
            if counterpart := counterparts[tensor.origin or 0]:
                pair.join(counterpart, tensor)
        yield pair
