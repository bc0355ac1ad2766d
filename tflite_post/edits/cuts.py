"""Choosing signatures, inputs and outputs. Naming an inner tensor cuts the model there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tflite_post.analysis.effects import touches_state
from tflite_post.edits.ports import Side, ends
from tflite_post.errors import RequestError, suggest
from tflite_post.ir import Declared, DType, Graph, Model, Op, Tensor


def keep_signature(model: Model, key: str) -> Iterator[str]:
    kept = [signature for signature in model.signatures if signature.key == key]
    if not kept:
        keys = (signature.key for signature in model.signatures)
        raise RequestError(f"the model has no signature '{key}'. {suggest(key, keys)}")
    dropped = [signature.key for signature in model.signatures if signature.key != key]
    if dropped or kept[0].graph is not model.graphs[0]:
        model.signatures, model.graphs = kept[:1], model.reachable([kept[0].graph])
        model.graphs[0].edits += 1
    if dropped:
        yield f"Dropped the signatures {', '.join(map(repr, dropped))}."


def choose_ends(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> Iterator[str]:
    """In each graph that has all the names. An empty list leaves that side as it is."""
    tables = {
        graph: {side: _by_name(model, graph, side) for side in ("input", "output")}
        for graph in model.entries
    }
    wanted = [("input", name) for name in inputs] + [("output", name) for name in outputs]
    graphs = [g for g, table in tables.items() if all(name in table[side] for side, name in wanted)]
    for side, name in wanted if not graphs else ():
        choices = [known for table in tables.values() for known in table[side]]
        if name not in choices:
            readable = (choice for choice in choices if not choice.startswith("#"))
            raise RequestError(
                f"the model has no tensor '{name}'. {suggest(name, readable)} "
                "`inspect --tensors` lists them all."
            )
    if not graphs:
        raise RequestError("those tensors lie in different signatures; --signature picks one.")
    used_before = set(model.reachable(model.entries))
    for graph in graphs:
        chosen_inputs, chosen_outputs = (
            [_the_one(tables[graph][side][name], name) for name in names]
            for side, names in (("input", inputs), ("output", outputs))
        )
        yield from _set_ends(model, graph, chosen_inputs, chosen_outputs or graph.outputs)
    unused = used_before - set(model.reachable(model.entries))
    model.graphs = [graph for graph in model.graphs if graph not in unused]


def _by_name(model: Model, graph: Graph, side: Side) -> dict[str, list[Tensor]]:
    """Later entries win: a part of a joined name, `#number`, a name, a key, an end's name."""
    tensors = [tensor for tensor in graph.tensors() if not tensor.is_constant]
    parts: dict[str, list[Tensor]] = {}
    names: dict[str, list[Tensor]] = {}
    for tensor in tensors:
        names.setdefault(tensor.name, []).append(tensor)
        for part in set(tensor.name.split(";")):  # converters join the names of fused ops
            parts.setdefault(part, []).append(tensor)
    numbers = {f"#{tensor.origin}": [tensor] for tensor in tensors}
    keyed = (s.inputs if side == "input" else s.outputs for s in model.signatures_of(graph))
    keys = {key: [tensor] for entries in keyed for key, tensor in entries.items()}
    return parts | numbers | names | keys | {tensor.name: [tensor] for tensor in ends(graph, side)}


def _the_one(tensors: list[Tensor], name: str) -> Tensor:
    if len(tensors) > 1:
        numbers = ", ".join(f"#{tensor.origin}" for tensor in tensors[:6])
        raise RequestError(
            f"several tensors are called '{name}'. Name one by its number: {numbers}."
        )
    return tensors[0]


def _set_ends(
    model: Model, graph: Graph, inputs: list[Tensor], outputs: list[Tensor]
) -> Iterator[str]:
    old_inputs, old_outputs = graph.inputs, graph.outputs
    if any(graph in op.options.graphs for op in model.ops()):
        raise RequestError("another op calls this graph, so its inputs and outputs must stay.")
    for tensor in (*inputs, *outputs):
        tensor.name = tensor.name or f"tensor_{tensor.origin}"
        if tensor.is_variable or tensor.dtype in (DType.RESOURCE, DType.VARIANT):
            raise RequestError(f"'{tensor.name}' is state, which cannot be an input or output.")
    if len(set(inputs)) < len(inputs):
        raise RequestError("--inputs names one tensor twice.")
    for tensor in inputs:
        _free(tensor)
    if outputs != old_outputs:
        graph.set_outputs(outputs)
    is_cut = set(outputs) != set(old_outputs) or not set(inputs) <= set(old_inputs)
    if is_cut:
        _prune(model, graph)

    needed = [tensor for tensor in old_inputs if tensor.readers and tensor not in inputs]
    if inputs and needed:
        raise RequestError(
            f"the outputs also need the input '{needed[0].name}'. Add it to --inputs, or a tensor "
            f"after it. Nearest: {', '.join(repr(t.name) for t in _after(needed[0])) or 'none'}."
        )
    graph.inputs = inputs or (needed if is_cut else old_inputs)
    graph.edits += graph.inputs != old_inputs
    for signature in model.signatures_of(graph):
        signature.inputs = _rekeyed(signature.inputs, graph.inputs)
        signature.outputs = _rekeyed(signature.outputs, graph.outputs)
    if dropped := [repr(tensor.name) for tensor in old_inputs if tensor not in graph.inputs]:
        yield f"The model no longer takes {', '.join(dropped)}."


def _free(tensor: Tensor) -> None:
    """Part a tensor from its producer, which may still be needed for another output."""
    if op := tensor.producer:
        spare = tensor.like(tensor.shape)
        spare.declared, spare.producer, tensor.producer = tensor.declared, op, None
        op.outputs = tuple(spare if output is tensor else output for output in op.outputs)
    if tensor.shape is not None and tensor.declared and tensor.declared.claim != tensor.shape:
        tensor.declared = Declared.of(tensor.shape)


def _after(tensor: Tensor) -> list[Tensor]:
    return [out for op in tensor.readers if isinstance(op, Op) for out in op.outputs][:3]


def _rekeyed(keyed: dict[str, Tensor], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    keys: dict[Tensor, list[str]] = {}
    for key, tensor in keyed.items():
        keys.setdefault(tensor, []).append(key)
    return {key: tensor for tensor in tensors for key in keys.get(tensor, [tensor.name])}


def _prune(model: Model, graph: Graph) -> None:
    """Keep what the outputs need, and the updates of the state that anything still reads."""
    needed: set[Op] = set()
    others = [op for g in model.reachable(model.entries) if g is not graph for op in g.ops]
    pending = [tensor.producer for tensor in graph.outputs]
    while pending:
        while pending:
            if (op := pending.pop()) and op not in needed:
                needed.add(op)
                pending += (tensor.producer for tensor in op.operands)
        read = {state for op in (*needed, *others) if op.outputs for state in _states(op)}
        pending += (op for op in graph.ops if op not in needed and _updates(op, read, needed))
    for op in [op for op in graph.ops if op not in needed]:
        graph.remove(op)


def _states(op: Op) -> list[object]:
    """A variable or table is known by the options of the op that opens it."""
    handles = (tensor for tensor in op.operands if tensor.dtype is DType.RESOURCE)
    return [tensor.producer.options if tensor.producer else tensor for tensor in handles]


def _updates(op: Op, read: Collection[object], needed: Collection[Op]) -> bool:
    if op.kind == "CALL_ONCE":
        return any(touches_state(other) or other.options.graphs for other in needed)
    may_write = not op.outputs or bool(op.options.graphs)
    return may_write and any(state in read for state in _states(op))
