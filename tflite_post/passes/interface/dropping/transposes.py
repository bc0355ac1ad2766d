"""A TRANSPOSE at an edge. The ops between it and the edge move to the other layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tflite_post.ir import Graph, Op, Shape, Tensor, only_reader
from tflite_post.ir.ports import Port
from tflite_post.passes.interface.static_shapes import declared_with
from tflite_post.passes.simplify.axes import AXES, can_permute, data_inputs, permuted
from tflite_post.passes.simplify.layout import rounds
from tflite_post.rewrite import DeclinedError, Fidelity, Proposal, Rule
from tflite_post.rewrite.engine import Engine
from tflite_post.views import Reshape, Transpose
from tflite_post.views.movement import inverse_of


class Transposition(NamedTuple):
    op: Op
    order: tuple[int, ...]

    @classmethod
    def of(cls, op: Op | Graph | None) -> Transposition | None:
        """Converters write a RESHAPE where only axes of size 1 move, as in a gray image."""
        if not isinstance(op, Op):
            return None
        if transpose := Transpose.of(op):
            return cls(op, transpose.order)
        reshape = Reshape.of(op)
        if not reshape or op.kind != "RESHAPE" or reshape.is_identity:
            return None
        if reshape.new_axes is None or len(reshape.before) != len(reshape.after):
            return None
        sources = {new: old for old, new in reshape.new_axes.items()}
        units = (axis for axis, size in enumerate(reshape.before) if size == 1)
        axes = range(len(reshape.after))
        return cls(op, tuple(sources[axis] if axis in sources else next(units) for axis in axes))


def drop_transposes(port: Port, engine: Engine) -> tuple[int, ...] | None:
    """If any went, the order that makes the new input of the old, or the old output of the new."""
    drop = drop_input_transpose if port.side == "input" else drop_output_transpose
    if port.is_called or not drop(port, engine):
        return None
    while drop(port, engine):
        pass
    return port.tensor.perm if port.side == "input" else inverse_of(port.tensor.perm)


def drop_input_transpose(port: Port, engine: Engine) -> bool:
    graph, edge = port.graph, port.tensor
    chain, end = _chain_after(edge)
    transposes = _equal_transposes(end)
    if not transposes:
        return False
    if not chain and any(graph in transpose.op.out.readers for transpose in transposes):
        return False  # the input would be the output
    order = transposes[0].order
    if len(edge.shape or ()) != len(order):
        return False  # the chain broadcasts it to more axes
    stand_in = edge.like(_transposed(edge.shape or (), order))
    if not _replayed(chain, stand_in, order):
        return False

    graph.redirect(edge, edge.like(edge.shape))  # the old ops keep the old layout until they go
    _reorder(edge, order)
    value = _replayed(chain, edge, order) or edge
    proposal = Proposal(transposes[0].op, {transpose.op.out: value for transpose in transposes})
    _commit(graph, proposal, engine, _INPUT_RULE, chain)
    return True


def drop_output_transpose(port: Port, engine: Engine) -> bool:
    graph, edge = port.graph, port.tensor
    chain, start = _chain_before(edge)
    transpose = Transposition.of(start.producer)
    if not transpose or len(edge.readers) > 1:
        return False
    x = transpose.op.input(0)
    if not chain and (not x.producer or graph in x.readers):
        return False  # one tensor would be two of the model's ends
    inverse = inverse_of(transpose.order)
    value = _replayed(chain, x, inverse)
    if not value:
        return False

    _reorder(edge, inverse)
    last = chain[-1] if chain else transpose.op
    _commit(graph, Proposal(last, {edge: value}), engine, _OUTPUT_RULE, chain)
    return True


def _chain_after(tensor: Tensor) -> tuple[list[Op], Tensor]:
    """The passable ops that alone follow a tensor, and the last one's result."""
    chain = []
    while (op := only_reader(tensor)) and _is_passable(op):
        chain.append(op)
        tensor = op.out
    return chain, tensor


def _chain_before(tensor: Tensor) -> tuple[list[Op], Tensor]:
    """The passable ops that lead to nothing but a tensor, and what the first one reads."""
    chain: list[Op] = []
    while (op := tensor.producer) and _is_passable(op) and len(tensor.readers) == 1:
        chain.insert(0, op)
        (tensor,) = data_inputs(op)
    return chain, tensor


def _is_passable(op: Op) -> bool:
    """Whether it takes one tensor to another of the same rank, and could in another layout."""
    if op.kind not in AXES or op.is_opaque or len(op.outputs) > 1:
        return False
    ranks = [len(tensor.shape or ()) for tensor in data_inputs(op)]
    return ranks == [len(op.out.shape or ())]


def _equal_transposes(tensor: Tensor) -> list[Transposition]:
    """Its readers, if all are transposes by one order."""
    found = [transpose for op in tensor.readers if (transpose := Transposition.of(op))]
    orders = {transpose.order for transpose in found}
    return found if len(found) == len(tensor.readers) and len(orders) == 1 else []


def _replayed(chain: list[Op], value: Tensor, order: Sequence[int]) -> Tensor | None:
    """The chain's result in the new layout, from new ops, if each can work in it."""
    if not all(can_permute(op, order) for op in chain):
        return None
    try:
        for op in chain:
            moved = dict.fromkeys(data_inputs(op), value)
            (value,), _ = permuted(op, order, moved.__getitem__)
    except DeclinedError:
        return None
    return value


def _transposed(shape: Shape, order: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


def _reorder(edge: Tensor, order: Sequence[int]) -> None:
    stored = edge.stored_shape
    placeholder = _transposed(stored, order) if len(stored) == len(order) else ()
    edge.shape = _transposed(edge.shape or (), order)
    edge.declared = declared_with(edge.shape, placeholder)
    edge.perm = _transposed(edge.perm, order) if edge.perm else tuple(order)


def _commit(graph: Graph, proposal: Proposal, engine: Engine, rule: Rule, chain: list[Op]) -> None:
    is_exact = not any(op.out.dtype.is_float and rounds(op) for op in chain)
    engine.apply_requested(rule, graph, proposal._replace(is_exact=is_exact))


_INPUT_RULE = Rule(drop_input_transpose, Fidelity.ROUNDING)
_OUTPUT_RULE = Rule(drop_output_transpose, Fidelity.ROUNDING)
