"""Carries shapes from a graph's inputs through its ops.

Rules rest on what is found here, never on what the file declares for an inner tensor: that may
be a placeholder, missing, or left over from before an edit by hand.
"""

from collections import deque
from collections.abc import Iterable
from typing import cast

import numpy as np

from tflite_post.ir import Declared, DType, Graph, Model, Op, Shape, Tensor, is_static
from tflite_post.ops import definition
from tflite_post.ops.arithmetic import ON_SHAPES, shape_arithmetic
from tflite_post.ops.effects import is_pure
from tflite_post.ops.operands import entries
from tflite_post.ops.soundness import is_sound, require_operands, require_storable

_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
_SIZE_TYPES = (DType.INT32, DType.INT64)


def infer(op: Op) -> str | None:
    """Set what is known of an op's outputs. Returns what is wrong with the op, if anything."""
    op.is_opaque = not is_pure(op)
    try:
        shapes = _output_shapes(op, [() if t is None else t.shape for t in op.inputs])
        for tensor, shape in zip(op.outputs, shapes, strict=True):
            if tensor.data:
                raise ValueError("it writes to a constant")
            tensor.shape, tensor.entries = shape, None
        op.is_opaque |= not is_sound(op)
        if op.kind in ON_SHAPES and op.out.dtype in _SIZE_TYPES and entries(op.out) is not None:
            for tensor, known in zip(op.outputs, shape_arithmetic(op) or (), strict=False):
                tensor.entries = None if np.isnan(known).all() and known.size else known
    except _MALFORMED as error:
        op.is_opaque = True
        for tensor in op.outputs:
            tensor.shape = tensor.entries = None
        return str(error) if type(error) is ValueError else "its inputs or options are malformed"
    return None


def _output_shapes(op: Op, shapes: list[Shape | None]) -> list[Shape | None]:
    facts = definition(op.kind)
    if facts.shape is None:
        return [_declared(op, tensor) for tensor in op.outputs]
    if facts.options and op.options.table not in ("", facts.options):
        raise ValueError("it has the options of another op")
    require_operands(op)
    known = cast("list[Shape]", shapes)
    if None in shapes:
        op.is_opaque |= op.kind not in ("RESHAPE", "SHAPE") or op.input(0).shape is None
        # These take their shape from an operand, whatever that of their data.
        if op.kind not in ("RESHAPE", "FILL") or None in shapes[1:]:
            return [None] * len(op.outputs)
        known = [(-1,) if shape is None else shape for shape in shapes]
    result = facts.shape(op, known)
    results: list[Shape | None] = [*result] if isinstance(result, list) else [result]
    for shape in filter(None, results):
        require_storable(shape)
    return results


def _declared(op: Op, tensor: Tensor) -> Shape | None:
    """Without a shape rule, trust the file's shape as long as the inputs have theirs."""
    if tensor.declared is None:
        return tensor.shape
    claim = tensor.declared.claim
    if not claim and not tensor.declared.has_rank:
        return None
    if op.kind == "READ_VARIABLE" or all(map(_is_as_declared, op.operands)):
        return claim
    return (-1,) * len(claim)


def _is_as_declared(tensor: Tensor) -> bool:
    if tensor.declared is None or tensor.is_constant:
        return True
    claim, shape = tensor.declared.claim, tensor.shape
    if shape is None:
        return not claim
    return len(claim) == len(shape) and all(c in (-1, s) for c, s in zip(claim, shape, strict=True))


def refresh(ops: Iterable[Op]) -> None:
    """Infer these ops again, and those after them for as long as something new is learnt."""

    def facts(op: Op) -> list[object]:
        return [(t.shape, t.entries is None or t.entries.tobytes()) for t in op.outputs]

    pending = deque(ops)
    while pending:
        op = pending.popleft()
        if op.options.graphs:
            continue  # `analyze` follows calls
        before = facts(op)
        infer(op)
        if facts(op) != before:
            for tensor in op.outputs:
                if tensor.declared and tensor.declared.signature and is_static(tensor.shape):
                    tensor.declared = None  # its placeholder may be wrong now
            pending += (r for tensor in op.outputs for r in tensor.readers if isinstance(r, Op))


def analyze(model: Model) -> dict[Op, str]:
    """Infer all graphs. Returns the ops that cannot take their inputs, each with the reason."""
    analysis = _Analysis(model)
    for graph in model.by_calls():
        if graph not in analysis.seen:
            analysis.graph(graph)
    return analysis.faults


def arguments(op: Op) -> list[Tensor]:
    """What an op passes to the graphs that it calls, where it passes its inputs on."""
    first = definition(op.kind).first_argument
    return [] if first is None else op.operands[first:]


class _Analysis:
    """A called graph takes the shapes that it is given, whatever it declares."""

    MAX_NESTING = 64

    def __init__(self, model: Model) -> None:
        self.seen: set[Graph] = set()
        self.faults: dict[Op, str] = {}
        self.active: list[Graph] = []

    def graph(self, graph: Graph) -> None:
        self.seen.add(graph)
        self.active.append(graph)
        for op in graph.ops:
            self.faults.pop(op, None)
            if fault := infer(op):
                self.faults[op] = fault
            elif op.options.graphs:
                self.call(op)
        self.active.pop()

    def call(self, op: Op) -> None:
        callees = op.options.graphs
        if len(self.active) > self.MAX_NESTING or set(callees) & set(self.active):
            return
        given = [tensor.shape for tensor in arguments(op)]
        if definition(op.kind).first_argument is None:
            return
        for callee in callees:
            self.feed(callee, given)
        if op.kind != "WHILE":
            results = zip(*([t.shape for t in callee.outputs] for callee in callees), strict=False)
            shapes = [_common(*candidates) for candidates in results]
        else:
            body = callees[-1]
            while self.feed(body, [tensor.shape for tensor in body.outputs]):
                pass
            shapes = [tensor.shape for tensor in body.inputs]
            self.feed(callees[0], shapes)
        for tensor, shape in zip(op.outputs, shapes, strict=False):
            tensor.shape = shape

    def feed(self, graph: Graph, shapes: list[Shape | None]) -> bool:
        """Widen a graph's inputs to take these shapes too, and say if that changed any."""
        before = [tensor.shape for tensor in graph.inputs]
        for tensor, shape in zip(graph.inputs, shapes, strict=False):
            tensor.shape = _common(tensor.shape, shape) if graph in self.seen else shape
        changed = graph not in self.seen or before != [tensor.shape for tensor in graph.inputs]
        if changed:
            self.graph(graph)
        return changed


def _common(first: Shape | None, *others: Shape | None) -> Shape | None:
    for other in others:
        if first is None or other is None or len(first) != len(other):
            return None
        first = tuple(a if a == b else -1 for a, b in zip(first, other, strict=True))
    return first


def declare_new_shapes(ops: Iterable[Op]) -> None:
    """Give each new dynamic tensor the placeholder that follows from those before it.

    TFLite Micro runs a model at its placeholders, so they must fit together.
    """
    for op in ops:
        if all(tensor.declared or is_static(tensor.shape) for tensor in op.outputs):
            continue
        try:
            placeholders = _output_shapes(op, [t.stored_shape if t else () for t in op.inputs])
        except _MALFORMED:
            continue
        for tensor, placeholder in zip(op.outputs, placeholders, strict=True):
            if tensor.declared is None and is_static(placeholder):
                tensor.declared = Declared.of(tensor.shape, placeholder)
