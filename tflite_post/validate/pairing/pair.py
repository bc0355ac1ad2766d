"""Which tensor of one model stands for which of the other."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Array, Graph, Model, Shape, Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.validate.measure import coarser, convert

Touched = Mapping[int, frozenset[tuple[str, Fidelity]]]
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
        orders = {number: tensor.perm for number, tensor in enumerate(tensors) if tensor.perm}
        return cls(original, [tensor.origin for tensor in tensors], touched, orders, pinned)

    def apply(self, a: Model, graph: Graph) -> None:
        """Tell both models, read anew from their files, what a file cannot hold."""
        for tensor in a.graphs[self.original].inputs:
            tensor.shape = self.pinned.get(tensor.origin or 0, tensor.shape)
        for tensor in (*graph.inputs, *graph.outputs):
            tensor.perm = self.orders.get(tensor.origin or 0, ())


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
        self.taken: set[Tensor] = set()  # tensors of `a` that have a counterpart

    @cached_property
    def inputs(self) -> dict[Tensor, Tensor]:
        """The inputs of `b`, by their counterparts."""
        return {self.counterparts[b]: b for b in self.b.inputs if b in self.counterparts}

    def is_narrowed(self, a: Tensor) -> bool:
        """Whether `b` takes this tensor as an input of a coarser type."""
        return a in self.inputs and coarser(a, self.inputs[a]) is self.inputs[a]

    def shared(self, a: Tensor, value: Array) -> Array:
        """The nearest value of `a` that both graphs can hold."""
        if not self.is_narrowed(a):
            return value
        return convert(convert(value, a, self.inputs[a]), self.inputs[a], a)

    def join(self, a: Tensor, b: Tensor) -> bool:
        """Pair two inner tensors, and say so, unless one is taken or is a weight.

        Weights are compared as part of the ops that read them.
        """
        if b in self.counterparts or a in self.taken or is_weight(a) or is_weight(b):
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
        self.taken.add(a)


def content(tensor: Tensor) -> Hashable:
    """All that makes a constant or a variable what it is, but its encoding."""
    details = tensor.extras.details
    scales = details and tuple(t and content(t) for t in (details.scales, details.zero_points))
    extras = tensor.extras.sparsity, tensor.extras.external_buffer, details and details.payload
    return tensor.dtype, tensor.shape, tensor.data, tensor.is_variable, extras, scales


def by_lineage(a: Model, b: Model, lineages: Sequence[Lineage]) -> Iterator[Pair]:
    for graph, lineage in zip(b.graphs, lineages, strict=True):
        pair = Pair(a.graphs[lineage.original], graph, lineage)
        originals = {tensor.origin: tensor for tensor in pair.a.tensors()}
        inner = [tensor for op in graph.ops for tensor in op.outputs]
        joins = (graph.inputs, pair.force), (graph.outputs, pair.join_outputs), (inner, pair.join)
        for tensors, join in joins:
            for tensor in tensors:
                if counterpart := originals.get(lineage.origins[tensor.origin or 0]):
                    join(counterpart, tensor)
        yield pair
