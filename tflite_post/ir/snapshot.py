"""A model at one moment: to tell what a pass has changed, and to take its rewrites back."""

from __future__ import annotations

from tflite_post.ir.graph import Graph
from tflite_post.ir.model import Model


class Snapshot:
    def __init__(self, model: Model) -> None:
        self._graphs = {graph: _GraphState(graph) for graph in model.graphs}
        self._layout = [*model.graphs], len(model.signatures), model.weights_outside
        self._names = [
            [[t.name for graph in model.entries for t in (*graph.inputs, *graph.outputs)]],
            [[*signature.inputs, *signature.outputs] for signature in model.signatures],
        ]

    def edited_since(self, earlier: Snapshot) -> set[Graph]:
        """The graphs that differ in more than names. The first answers for the model's layout."""
        edited = {g for g, state in self._graphs.items() if state != earlier._graphs.get(g)}
        return edited | set(self._layout[0][: self._layout != earlier._layout])

    def is_renamed_since(self, earlier: Snapshot) -> bool:
        return self._names != earlier._names

    def restore(self) -> None:
        """Undo what the engine has done since."""
        for graph, state in self._graphs.items():
            for op in list(graph.ops):
                graph.remove(op)
            for op, inputs, outputs, version, _ in state.ops:
                op.inputs, op.outputs, op.version = [*inputs], [*outputs], version
                graph.add(op)
            for tensor, entries in state.entries.items():
                tensor.shape, tensor.declared, tensor.origin, *_ = state.tensors[tensor]
                tensor.entries = entries


class _GraphState:
    def __init__(self, graph: Graph) -> None:
        self.ends = [*graph.inputs], [*graph.outputs]
        self.ops = [(op, [*op.inputs], [*op.outputs], op.version, op.extras) for op in graph.ops]
        computed = [*graph.inputs, *(tensor for op in graph.ops for tensor in op.outputs)]
        self.tensors = {t: (t.shape, t.declared, t.origin, t.dtype, t.quant) for t in computed}
        self.entries = {tensor: tensor.entries for tensor in computed}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _GraphState):
            return False
        return (self.ends, self.ops, self.tensors) == (other.ends, other.ops, other.tensors)
