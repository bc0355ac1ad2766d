"""Handing work at a model's edge to its caller: transposes, and preprocessing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tflite_post.edits.descriptions import Descriptions
from tflite_post.edits.ports import Port, ports
from tflite_post.errors import RequestError
from tflite_post.ir import Array, Declared, Graph, Model, Op, Tensor
from tflite_post.rewrite import DeclinedError, Fidelity, Proposal, constant_value
from tflite_post.rewrite.change import Change
from tflite_post.rewrite.driver import Log
from tflite_post.rules.axes import AXES, can_permute, data_inputs, permuted
from tflite_post.views import Affine, Reshape, Transpose

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def drop_input_transposes(model: Model, log: Log) -> Iterator[str]:
    return _each(
        ports(model, "input"),
        lambda port: _drop_input_transpose(port, log),
        "--drop-input-transpose found no input that only a TRANSPOSE reads.",
    )


def drop_output_transposes(model: Model, log: Log) -> Iterator[str]:
    return _each(
        ports(model, "output"),
        lambda port: _drop_output_transpose(port, log),
        "--drop-output-transpose found no output that comes from a TRANSPOSE.",
    )


def drop_preprocessing(model: Model, descriptions: Descriptions) -> Iterator[str]:
    return _each(
        ports(model, "input"),
        lambda port: _drop_preprocessing(port, descriptions),
        "--drop-preprocessing found no cast, reshape, one-hot, UNIQUE or "
        "normalization that alone reads an input.",
    )


def _each(
    candidates: list[Port], edit: Callable[[Port], str | None], failure: str
) -> Iterator[str]:
    notes = [note for port in candidates if (note := edit(port))]
    if not notes:
        raise RequestError(failure)
    return iter(notes)


def _only_reader(tensor: Tensor) -> Op | None:
    reader = next(iter(tensor.readers), None)
    return reader if len(tensor.readers) == 1 and isinstance(reader, Op) else None


def _is_passable(op: Op) -> bool:
    """Whether a transpose may be on the other side of an op with one input and one output."""
    if op.kind not in AXES or op.is_opaque or len(op.outputs) > 1:
        return False
    return [len(t.shape or ()) for t in data_inputs(op)] == [len(op.out.shape or ())]


def _moved_through(chain: list[Op], value: Tensor, order: Sequence[int]) -> Tensor | None:
    with suppress(DeclinedError):
        if all(can_permute(op, order) for op in chain):
            for op in chain:
                value = permuted(op, order, dict.fromkeys(op.operands, value).__getitem__)[0][0]
            return value
    return None


def _reorder(edge: Tensor, order: Sequence[int]) -> None:
    def moved(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in order)

    stored = edge.stored_shape
    edge.shape = moved(edge.shape or ())
    edge.declared = Declared.of(edge.shape, moved(stored) if len(stored) == len(order) else None)
    edge.order = moved(edge.order or tuple(range(len(order))))


def _commit(graph: Graph, proposal: Proposal, log: Log, name: str) -> None:
    change = Change(graph, proposal)
    change.commit()
    graph.sort()
    # A kernel's last bit can depend on where an element lies.
    log.record(
        name,
        Fidelity.ROUNDING if _rounds(change.new_ops) else Fidelity.EXACT,
        graph,
        change.old_ops,
    )


def _rounds(ops: list[Op]) -> bool:
    return any(op.out.dtype.is_float and op.kind != "DEQUANTIZE" for op in ops)


def _drop_input_transpose(port: Port, log: Log) -> str | None:
    edge, end, chain = port.tensor, port.tensor, []
    while (op := _only_reader(end)) and _is_passable(op):
        chain.append(op)
        end = op.out
    readers = [Transpose.of(reader) if isinstance(reader, Op) else None for reader in end.readers]
    transposes = [
        found for found in readers if found and found.order == getattr(readers[0], "order", None)
    ]
    if not readers or len(transposes) < len(readers):
        return None
    order = transposes[0].order
    is_returned = any(port.graph in found.out.readers for found in transposes)
    if (is_returned and not chain) or not _moved_through(
        chain, edge.like(_shape_in(edge, order)), order
    ):
        return None
    port.graph.redirect(edge, edge.like(edge.shape))
    _reorder(edge, order)
    value = _moved_through(chain, edge, order) or edge
    _commit(
        port.graph,
        Proposal(transposes[0].op, {found.out: value for found in transposes}),
        log,
        "drop_input_transpose",
    )
    return (
        f"The {port} now has the shape {list(edge.shape or ())}: "
        f"pass the old one transposed by {list(order)}."
    )


def _shape_in(tensor: Tensor, order: Sequence[int]) -> tuple[int, ...]:
    return tuple((tensor.shape or ())[axis] for axis in order)


def _drop_output_transpose(port: Port, log: Log) -> str | None:
    edge, start, chain = port.tensor, port.tensor, list[Op]()
    while (op := start.producer) and _is_passable(op) and len(start.readers) == 1:
        chain.insert(0, op)
        start = data_inputs(op)[0]
    transpose = Transpose.behind(start)
    if not transpose or len(edge.readers) > 1:
        return None
    undone, x = tuple(np.argsort(transpose.order).tolist()), transpose.x
    value = _moved_through(chain, x, undone)
    if value is None or (value is x and (not x.producer or port.graph in x.readers)):
        return None
    _reorder(edge, undone)
    _commit(
        port.graph,
        Proposal((chain or [transpose.op])[-1], {edge: value}),
        log,
        "drop_output_transpose",
    )
    return (
        f"The {port} now has the shape {list(edge.shape or ())}: "
        f"transpose it by {list(transpose.order)} for the old one."
    )


def _drop_preprocessing(port: Port, descriptions: Descriptions) -> str | None:
    graph, edge = port.graph, port.tensor
    steps: list[tuple[Op, Tensor, str]] = []
    end = edge
    while (op := _only_reader(end)) and (step := _step(op, end)) and graph not in step[0].readers:
        end = step[0]
        steps.append((op, *step))
    while steps and steps[-1][0].kind in _CONVERSIONS:  # those are for --input-type to decide
        steps.pop()
    if not steps:
        return None

    end = steps[-1][1]
    affines = [affine for op, _, _ in steps if (affine := Affine.of(op))]
    descriptions.handed_over[edge] = affines if end.shape == edge.shape else None
    for op, _, _ in steps:
        graph.remove(op)
    edge.dtype, edge.quant, edge.extras = end.dtype, end.quant, end.extras
    edge.shape, edge.origin, edge.order = end.shape, end.origin, end.order
    edge.declared = (
        end.declared if end.declared and end.declared.claim == end.shape else Declared.of(end.shape)
    )
    graph.redirect(end, edge)
    work = [words for _, _, words in steps if words]
    work += ["quantize by the scale and zero point above"] * edge.is_quantized
    return f"For the {port}, the caller must now {'; then '.join(work)}."


def _step(op: Op, x: Tensor) -> tuple[Tensor, str] | None:
    """The result of a step of preprocessing, and the step in words."""
    read = [tensor for tensor in op.outputs if tensor.readers]
    if (
        op.is_opaque
        or len(read) != 1
        or not all(t is x or constant_value(t) is not None for t in op.operands)
    ):
        return None
    (out,) = read
    if op.kind in _CONVERSIONS:
        return out, ""
    if op.kind == "CAST":
        return out, f"cast to {out.dtype.label}"
    if op.kind == "UNIQUE":
        return (
            out,
            "keep each value's first occurrence"
            if out is op.out
            else "replace each value by its number among the distinct values, "
            "in order of first occurrence",
        )
    if op.kind == "ONE_HOT" and op.input(0) is x:
        depth, on, off = (_numbers(constant_value(tensor)) for tensor in op.operands[1:])
        return (
            out,
            f"one-hot encode to depth {depth} along axis {op.options['axis']}, with {on} and {off}",
        )
    if reshape := Reshape.of(op):
        return out, f"reshape to {list(reshape.after)}"
    if (affine := Affine.of(op)) and affine.activation == "NONE" and not affine.widens:
        words = [f"multiply by {_numbers(affine.scale)}"] * affine.scales
        words += [f"add {_numbers(affine.shift)}"] * bool(affine.shift.any() or not words)
        return out, " and ".join(words)
    return None


def _numbers(value: Array | None) -> str:
    """In full, since the caller has nowhere else to find them."""
    array = np.asarray(value)
    listed = ", ".join(f"{number or 0:.9g}" for number in array.ravel().tolist())
    if array.size == 1:
        return listed
    return f"[{listed}]" + f" (shaped {list(array.shape)})" * bool(array.shape[-1] != array.size)
