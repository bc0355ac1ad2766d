"""A model's graphs at one moment, so that a pass can be taken back."""

from __future__ import annotations

from tflite_post.ir.model import Model


class Snapshot:
    """Holds what rewriting changes: the ops, their operands, and what is known of each tensor."""

    def __init__(self, model: Model) -> None:
        self._graphs = [
            (
                graph,
                graph.edits,
                [(op, [*op.inputs], [*op.outputs], op.version) for op in graph.ops],
            )
            for graph in model.graphs
        ]
        self.tensors = {
            tensor: (tensor.shape, tensor.entries, tensor.declared, tensor.origin)
            for op in model.ops()
            for tensor in op.inputs + op.outputs
            if tensor
        }

    def restore(self) -> None:
        for graph, edits, ops in self._graphs:
            for op in list(graph.ops):
                graph.remove(op)
            for op, inputs, outputs, version in ops:
                op.inputs, op.outputs, op.version = [*inputs], [*outputs], version
                graph.add(op)
            graph.edits = edits
        for tensor, facts in self.tensors.items():
            tensor.shape, tensor.entries, tensor.declared, tensor.origin = facts
