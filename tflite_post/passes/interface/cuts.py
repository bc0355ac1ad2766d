"""Choosing signatures, inputs and outputs. Naming an inner tensor cuts the model there."""

from collections.abc import Collection, Iterator, Sequence

from tflite_post.analysis.weights import is_weight
from tflite_post.errors import RequestError, suggest
from tflite_post.ir import DType, Graph, Model, Op, Tensor
from tflite_post.ir.ports import SIDES, Side, called_graphs, ends, keyed
from tflite_post.ops.effects import touches_state
from tflite_post.passes.interface.static_shapes import redeclare

_MAX_NAMED = 6
_IS_CONSTANT = "is a constant, and a model can be cut only at a result."


def keep_signature(model: Model, key: str) -> Iterator[str]:
    keys = [signature.key for signature in model.signatures]
    if key not in keys:
        raise RequestError(f"the model has no signature '{key}'. {suggest(key, keys)}")
    kept = model.signatures[keys.index(key)]
    dropped = [other for other in keys if other != key]
    if dropped or kept.graph is not model.graphs[0]:
        model.signatures, model.graphs = [kept], model.reachable([kept.graph])
    if dropped:
        yield f"Dropped the signatures {', '.join(map(repr, dropped))}."


def choose_ends(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> Iterator[str]:
    """In each graph that has all the names. An empty list leaves that side as it is."""
    directories = [_Directory(model, graph) for graph in model.entries]
    for name in (*inputs, *outputs):
        _require_known(name, directories)
    fitting = [found for found in directories if all(map(found.has, (*inputs, *outputs)))]
    if not fitting:
        raise RequestError("those tensors lie in different signatures; --signature picks one.")
    # One signature's output key is often the next one's input key.
    fitting = [found for found in fitting if not found.turns_around(inputs, outputs)] or fitting

    used_before = set(model.reachable(model.entries))
    for directory in fitting:
        graph = directory.graph
        new_inputs = [directory.find(name, "input") for name in inputs]
        new_outputs = [directory.find(name, "output") for name in outputs] or graph.outputs
        _require_fit(model, graph, new_inputs, new_outputs)
        yield from _set_ends(model, graph, new_inputs, new_outputs)
    unused = used_before - set(model.reachable(model.entries))
    model.graphs = [graph for graph in model.graphs if graph not in unused]


class _Directory:
    """Every name by which a graph's tensors can be asked for."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.graph = graph
        tensors = [t for t in graph.tensors() if not t.is_constant or t in graph.outputs]
        parts: dict[str, list[Tensor]] = {}
        names: dict[str, list[Tensor]] = {}
        for tensor in tensors:
            names.setdefault(tensor.name, []).append(tensor)
            for part in dict.fromkeys(tensor.name.split(";")):  # converters join fused ops' names
                parts.setdefault(part, []).append(tensor)
        numbers = {f"#{tensor.origin}": [tensor] for tensor in tensors if tensor.origin is not None}
        own = {side: _end_names(model, graph, side) for side in SIDES}
        # Later entries win.
        self.names = parts | numbers | own["input"] | own["output"] | names
        self.own = own

    def has(self, name: str) -> bool:
        return name in self.names

    def turns_around(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether these names would make an input of an output, or an output of an input."""
        ins, outs = (self.own[side].keys() for side in SIDES)
        return not ((outs - ins).isdisjoint(inputs) and (ins - outs).isdisjoint(outputs))

    def find(self, name: str, side: Side) -> Tensor:
        tensors = self.own[side].get(name) or self.names[name]
        if len(tensors) > 1:
            numbers = ", ".join(f"#{tensor.origin}" for tensor in tensors[:_MAX_NAMED])
            raise RequestError(
                f"several tensors are called '{name}'. Name one by its number: {numbers}."
            )
        return tensors[0]


def _end_names(model: Model, graph: Graph, side: Side) -> dict[str, list[Tensor]]:
    """A tensor's own name comes before a key."""
    names: dict[str, list[Tensor]] = {}
    for tensor in dict.fromkeys(ends(graph, side)):
        names.setdefault(tensor.name, []).append(tensor)
    signatures = model.signatures_of(graph)
    return {key: [t] for s in signatures for key, t in keyed(s, side).items()} | names


def _require_known(name: str, directories: list[_Directory]) -> None:
    if any(directory.has(name) for directory in directories):
        return
    tensors = (tensor for directory in directories for tensor in directory.graph.tensors())
    if any(name in (tensor.name, f"#{tensor.origin}") for tensor in tensors):
        raise RequestError(f"'{name}' {_IS_CONSTANT}")
    choices = (
        choice
        for directory in directories
        for choice in directory.names
        if choice.startswith("#") == name.startswith("#")
    )
    raise RequestError(
        f"the model has no tensor '{name}'. {suggest(name, choices)} "
        "`inspect --tensors` lists them all."
    )


def _require_fit(model: Model, graph: Graph, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    if graph in called_graphs(model):
        raise RequestError("another op calls this graph, so its inputs and outputs must stay.")
    for side, tensors in zip(SIDES, (inputs, outputs), strict=True):
        present = ends(graph, side)
        for tensor in tensors:
            if tensors.count(tensor) > max(present.count(tensor), 1):
                raise RequestError(f"--{side}s names {_label(tensor)} twice.")
            is_state = tensor.is_variable or tensor.dtype in (DType.RESOURCE, DType.VARIANT)
            if is_state and tensor not in present:
                raise RequestError(f"{_label(tensor)} is state, which cannot be an {side}.")
    for tensor in outputs:
        if tensor not in graph.outputs and is_weight(tensor):  # XNNPACK cannot return one
            raise RequestError(f"{_label(tensor)} {_IS_CONSTANT}")


def _label(tensor: Tensor) -> str:
    return f"'{tensor.name}'" if tensor.name else f"'#{tensor.origin}'"


def _set_ends(
    model: Model, graph: Graph, inputs: list[Tensor], outputs: list[Tensor]
) -> Iterator[str]:
    old_inputs, old_ends = graph.inputs, {*graph.inputs, *graph.outputs}
    is_cut = set(outputs) != set(graph.outputs) or not set(inputs) <= set(old_inputs)
    for tensor in inputs:
        _free(tensor)
    if outputs != graph.outputs:
        graph.set_outputs(outputs)
    if is_cut:
        _prune(model, graph)

    if inputs:
        _require_enough(inputs, old_inputs)
        graph.inputs = inputs
    elif is_cut:
        graph.inputs = [tensor for tensor in old_inputs if tensor.readers]
    for tensor in {*inputs, *outputs} - old_ends:
        tensor.name = tensor.name or f"tensor_{tensor.origin}"
    for signature in model.signatures_of(graph):
        signature.inputs = _rekeyed(signature.inputs, graph.inputs)
        signature.outputs = _rekeyed(signature.outputs, graph.outputs)

    if dropped := [tensor for tensor in old_inputs if tensor not in graph.inputs]:
        yield f"The model no longer takes {', '.join(map(_label, dropped))}."
    if idle := [tensor for tensor in inputs if is_cut and not tensor.readers]:
        yield f"No output depends on {', '.join(map(_label, idle))}."


def _free(tensor: Tensor) -> None:
    """Part a tensor from its producer, which may still be needed for another output."""
    if op := tensor.producer:
        spare = tensor.like(tensor.shape)
        spare.declared, spare.producer = tensor.declared, op
        op.outputs = [spare if output is tensor else output for output in op.outputs]
        tensor.producer = tensor.entries = None  # the caller may give it any value
    redeclare(tensor)


def _require_enough(inputs: list[Tensor], old_inputs: list[Tensor]) -> None:
    for missing in (tensor for tensor in old_inputs if tensor.readers and tensor not in inputs):
        readers = (reader for reader in missing.readers if isinstance(reader, Op))
        following = [_label(out) for op in readers for out in op.outputs][:3]
        others = f", or a tensor after it. Nearest: {', '.join(following)}" if following else ""
        raise RequestError(
            f"the outputs also need the input {_label(missing)}. Add it to --inputs{others}."
        )


def _rekeyed(old: dict[str, Tensor], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    """A tensor keeps its keys. A new one goes by its name, made unique."""
    taken = {key for key, tensor in old.items() if tensor in tensors}
    new: dict[str, Tensor] = {}
    for tensor in dict.fromkeys(tensors):
        keys = [key for key, target in old.items() if target is tensor]
        if not keys:
            key = tensor.name
            while key in taken:
                key += f"_{tensor.origin}"
            taken.add(key)
            keys = [key]
        new |= dict.fromkeys(keys, tensor)
    return new


def _prune(model: Model, graph: Graph) -> None:
    """Keep what the outputs need, and the updates of the state that anything still reads."""
    other_entries = [entry for entry in model.entries if entry is not graph]
    elsewhere = [op for entry in other_entries for op in entry.ops]
    needed: set[Op] = set()
    wanted = [tensor.producer for tensor in graph.outputs if tensor.producer]
    while wanted:
        _add_with_sources(wanted, needed)
        running = _with_callees(model, [*needed, *elsewhere])
        read = {state for op in running if op.outputs for state in _states(op)}
        has_state = any(map(touches_state, running))
        for op in graph.ops.keys() - needed:
            if has_state if op.kind == "CALL_ONCE" else _updates(model, op, read):
                wanted.append(op)
    for op in [op for op in graph.ops if op not in needed]:
        graph.remove(op)


def _add_with_sources(pending: list[Op], found: set[Op]) -> None:
    """Empties `pending`."""
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += (tensor.producer for tensor in op.operands if tensor.producer)


def _with_callees(model: Model, ops: list[Op]) -> list[Op]:
    callees = model.reachable([callee for op in ops for callee in op.options.graphs])
    return [*ops, *(op for callee in callees for op in callee.ops)]


def _states(op: Op) -> list[object]:
    """A variable or table is known by the options of the op that opens it."""
    handles = (tensor for tensor in op.operands if tensor.dtype is DType.RESOURCE)
    return [tensor.producer.options if tensor.producer else tensor for tensor in handles]


def _updates(model: Model, op: Op, read: Collection[object]) -> bool:
    """Whether it may write one of these states, itself or in a graph that it calls."""
    writers = (step for step in _with_callees(model, [op]) if _may_write(step))
    return any(state in read for writer in writers for state in _states(writer))


def _may_write(op: Op) -> bool:
    return not op.outputs or bool(op.options.graphs)
