"""A subgraph, and the few edits that keep its links true."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tflite_post.ir.op import Op
from tflite_post.ir.tensor import Tensor


class Graph:
    """Ops in running order, between inputs and outputs."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        # Each op has a rank. A new op shares that of the op whose place it takes, until `sort`.
        self.ops: dict[Op, int] = {}
        self.control_edges: list[tuple[Op, Op]] = []
        self.debug_index = -1
        self.origin: int | None = None  # its number in the file that was read

    @classmethod
    def borrowing(
        cls, inputs: Sequence[Tensor], ops: Iterable[Op], outputs: Sequence[Tensor]
    ) -> Graph:
        """A graph that can be written, over ops and tensors that stay linked elsewhere."""
        graph = cls()
        graph.inputs, graph.outputs = list(inputs), list(outputs)
        graph.ops = {op: rank for rank, op in enumerate(ops)}
        return graph

    def add(self, op: Op, rank: int | None = None) -> None:
        self.ops[op] = len(self.ops) if rank is None else rank
        for position, tensor in enumerate(op.inputs):
            if tensor is not None:
                tensor.readers.setdefault(op, []).append(position)
        for tensor in op.outputs:
            tensor.producer = op

    def remove(self, op: Op) -> None:
        del self.ops[op]
        for tensor in op.operands:
            tensor.readers.pop(op, None)
        for tensor in op.outputs:
            if tensor.producer is op:
                tensor.producer = None

    def set_outputs(self, outputs: Sequence[Tensor]) -> None:
        for tensor in self.outputs:
            tensor.readers.pop(self, None)
        self.outputs = list(outputs)
        for position, tensor in enumerate(outputs):
            tensor.readers.setdefault(self, []).append(position)

    def redirect(self, old: Tensor, new: Tensor) -> None:
        """Make every op that reads `old` read `new`. The graph's outputs stay."""
        for reader in [reader for reader in old.readers if isinstance(reader, Op)]:
            positions = old.readers.pop(reader)
            new.readers.setdefault(reader, []).extend(positions)
            for position in positions:
                reader.inputs[position] = new

    def substitute(self, replacements: Mapping[Tensor, Tensor]) -> None:
        """Make the op that writes each key write its value, and its readers follow."""
        for op in {old.producer for old in replacements if old.producer}:
            op.outputs = [replacements.get(tensor, tensor) for tensor in op.outputs]
        for old, new in replacements.items():
            if old.producer:
                old.producer, new.producer = None, old.producer
            self.redirect(old, new)

    def sort(self) -> None:
        """Put the ops in order of rank, except that none comes before what it reads."""
        ordered: dict[Op, int] = {}
        for op in sorted(self.ops, key=self.ops.__getitem__):
            pending, entered = [op], set()
            while pending:
                top = pending[-1]
                missing = [
                    tensor.producer
                    for tensor in top.inputs
                    if tensor and tensor.producer and tensor.producer not in ordered
                ]
                if not missing:
                    ordered.setdefault(pending.pop(), len(ordered))
                elif top in entered:
                    raise ValueError(f"{top} depends on its own result")
                else:
                    entered.add(top)
                    pending += reversed(missing)
        self.ops = ordered

    def tensors(self) -> list[Tensor]:
        """All that is in use, in the order of the file that was read; new ones come last."""
        found: dict[Tensor | None, None] = dict.fromkeys(self.inputs)
        for op in self.ops:
            for tensor in (*op.inputs, *op.outputs, *op.extras.intermediates):
                found[tensor] = None
        found.update(dict.fromkeys(self.outputs))
        for details in [t.extras.details for t in found if t and t.extras.details]:
            found.update({details.scales: None, details.zero_points: None})
        return sorted(filter(None, found), key=_place_in_file)


def _place_in_file(tensor: Tensor) -> int:
    if tensor.position is not None:
        return (2 << 32) + tensor.position
    return 1 << 32 if tensor.origin is None else tensor.origin


def only_reader(tensor: Tensor) -> Op | None:
    """The one op that reads a tensor, unless it has other readers or is an output."""
    reader = next(iter(tensor.readers), None)
    return reader if len(tensor.readers) == 1 and isinstance(reader, Op) else None
