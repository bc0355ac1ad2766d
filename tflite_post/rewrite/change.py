"""A proposal, worked out in full: what comes, what goes, and then the edit itself."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Graph, Op, Shape, Tensor
from tflite_post.ops.kinds import COPIES
from tflite_post.rewrite.guards import DeclinedError, require
from tflite_post.rewrite.rule import Proposal

_MAX_REBOUND_INPUTS = 8  # a wider op would be read again for each of its inputs
_CIRCULAR = "the new value depends on the one that it replaces"
_UNPACKED_OUTPUT = "XNNPACK cannot return an unpacked constant"


class Change:
    def __init__(self, graph: Graph, proposal: Proposal) -> None:
        self.graph = graph
        self.site, values = proposal.site, proposal.values
        self._keeps_arithmetic = proposal.keeps_arithmetic
        self.values = {old: _last_value(old, values) for old in values}
        self.new_ops: list[Op] = []  # each after those that it reads
        self.new_tensors: dict[Tensor, None] = {}
        self.old_ops: dict[Op, None] = {}
        self.old_tensors: dict[Tensor, None] = {}
        self._kept: set[Tensor] = set()
        self._replacements: dict[Tensor, Tensor] = {}  # whose place each value takes, name and all
        self._find_new()
        self._require_no_cycle()
        self._find_old()
        self._settle_values()

    def _find_new(self) -> None:
        pending: list[Tensor | Op] = list(reversed(list(self.values.values())))
        while pending:
            item = pending.pop()
            if isinstance(item, Op):
                self.new_ops.append(item)
            elif item in self.new_tensors:
                continue
            elif item.producer and item.producer not in self.graph.ops:
                self.new_tensors.update(dict.fromkeys(item.producer.outputs))
                pending += [item.producer, *item.producer.operands]
            elif item.is_constant and not item.readers:
                self.new_tensors[item] = None
            else:
                is_written = item.producer or item.readers or item in self.graph.inputs
                require(is_written, "it reads a tensor that nothing writes")
                self._kept.add(item)

    def _require_no_cycle(self) -> None:
        """Follow the values back, as far as the first op whose result is replaced."""
        ranks = self.graph.ops
        first = min(
            (ranks.get(old.producer, 0) if old.producer else 0 for old in self.values), default=0
        )
        sources: dict[Tensor, list[Tensor]] = {}
        pending = list(self.values)
        while pending:
            tensor = pending.pop()
            if tensor in sources:
                continue
            if tensor in self.values:
                sources[tensor] = [self.values[tensor]]
            elif tensor.producer and ranks.get(tensor.producer, first) >= first:
                sources[tensor] = tensor.producer.operands
            pending += sources.get(tensor, ())
        if any(tensor in self.values for found in sources.values() for tensor in found):
            try:
                TopologicalSorter(sources).prepare()
            except CycleError:
                raise DeclinedError(_CIRCULAR) from None

    def _find_old(self) -> None:
        readers_lost: dict[Tensor, int] = defaultdict(int)

        def is_unread(tensor: Tensor) -> bool:
            return tensor not in self._kept and readers_lost[tensor] == len(tensor.readers)

        pending = [self.site, *(tensor.producer for tensor in self.values)]
        while pending:
            op = pending.pop()
            if op is None or op in self.old_ops or op.is_opaque:
                continue
            if all(tensor in self.values or is_unread(tensor) for tensor in op.outputs):
                self.old_ops[op] = None
                self.old_tensors.update(dict.fromkeys(op.outputs))
                for tensor in dict.fromkeys(op.operands):
                    readers_lost[tensor] += 1
                    if is_unread(tensor):
                        pending.append(tensor.producer)
                        if tensor.is_constant:
                            self.old_tensors[tensor] = None

    def _settle_values(self) -> None:
        graph = self.graph
        # Of several tensors with one value, an output has the first claim on it.
        for old, value in sorted(
            self.values.items(), key=lambda pair: graph not in pair[0].readers
        ):
            is_new = value in self.new_tensors
            is_folded = is_new and value.is_constant  # and so better known than before
            fits = _refines(value.shape, old.shape) if is_folded else old.shape == value.shape
            require(old.shape is None or fits, "it would change the result's shape")
            can_inherit = (
                old.producer in self.old_ops
                and value.producer is not None
                and value not in self._replacements
                and graph not in value.readers
            )
            if can_inherit and is_new:
                value.dtype, value.quant = old.dtype, old.quant
                del self.new_tensors[value]
                del self.old_tensors[old]
            require(value.encoding == old.encoding, "the two sides differ in type or quantization")
            if graph in old.readers:
                require(can_inherit, "an output of the model needs an op of its own")
                require(not is_weight(value), _UNPACKED_OUTPUT)
            require(not (is_weight(value) and _is_returned_unpacked(old, graph)), _UNPACKED_OUTPUT)
            if can_inherit and (is_new or graph in old.readers):
                self._replacements[value] = old

    @property
    def changes_arithmetic(self) -> bool:
        """Whether other kernels compute the values, rather than the same ones in another place."""
        if self._keeps_arithmetic or not self.values:
            return False
        after = _arithmetic(self.new_ops)
        if self.site.kind in COPIES and not after:
            return False  # any arithmetic that goes only gave what is not copied
        return _arithmetic(self.old_ops) != after

    def rebound_readers(self) -> tuple[list[Op], list[Op]]:
        """The ops whose form changes with what they read: afterwards, and as they are now.

        An operand may become a constant, or the same tensor as another operand.
        """
        values, old_ops = self.values, []
        readers = (op for old in values for op in old.readers if isinstance(op, Op))
        for op in dict.fromkeys(op for op in readers if len(op.inputs) <= _MAX_REBOUND_INPUTS):
            rebound = [values[tensor] for tensor in op.operands if tensor in values]
            is_changed = any(is_weight(value) or value in op.inputs for value in rebound)
            if is_changed and op not in self.old_ops and not op.is_opaque:
                old_ops.append(op)
        return [op.replace([t and values.get(t, t) for t in op.inputs]) for op in old_ops], old_ops

    def commit(self) -> list[Tensor]:
        """Edit the graph. Returns the tensors that now hold the values."""
        graph = self.graph
        rank = graph.ops[self.site]
        for op in self.old_ops:
            graph.remove(op)
        for op in self.new_ops:
            op.origin = self.site.origin
            graph.add(op, rank)
        for value, old in self._replacements.items():
            if value.producer and value.producer.is_opaque:
                old.declared = value.declared  # a custom kernel may rely on it
            elif old.declared and value.shape and not _refines(old.declared.claim, value.shape):
                old.declared = old.declared if graph in old.readers else None
            old.shape, old.entries = value.shape, value.entries
        graph.substitute(self._replacements)
        declare_new_shapes(self.new_ops)
        holders = [self._replacements.get(value, value) for value in self.values.values()]
        for old, holder in zip(self.values, holders, strict=True):
            if holder is not old:
                if holder.origin is None and holder.producer:
                    holder.origin = old.origin  # so that the check can end a changed region here
                graph.redirect(old, holder)
        return holders


def _arithmetic(ops: Iterable[Op]) -> Counter[tuple[object, ...]]:
    fields = ("fused_activation_function", "padding")
    return Counter(
        (op.kind, *map(op.options.get, fields))
        for op in ops
        if op.kind not in COPIES and not is_weight(op.out)
    )


def _last_value(tensor: Tensor, values: Mapping[Tensor, Tensor]) -> Tensor:
    """A value may itself be replaced by the same proposal."""
    for _ in values:
        tensor = values[tensor]
        if tensor not in values:
            return tensor
    raise DeclinedError(_CIRCULAR)


def _is_returned_unpacked(tensor: Tensor, graph: Graph) -> bool:
    readers = (op for op in tensor.readers if isinstance(op, Op) and op.kind == "DEQUANTIZE")
    return any(graph in out.readers for op in readers for out in op.outputs)


def _refines(shape: Shape | None, known: Shape | None) -> bool:
    if shape is None or known is None or len(shape) != len(known):
        return False
    return all(size in (-1, found) for size, found in zip(known, shape, strict=True))
