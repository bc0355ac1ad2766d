"""The names of tensors."""

import zlib
from collections.abc import Mapping

from tflite_post.errors import RequestError
from tflite_post.ir import Graph, Model, Tensor
from tflite_post.ir.ports import SIDES, Port, ends, named, ports

_DEBUG_METADATA = "debug_metadata"


def name_new_tensors(graph: Graph) -> None:
    """Some importers key tensors by name. One that follows from the content pairs truly too."""
    tensors = graph.tensors()
    taken = {tensor.name for tensor in tensors}
    ends = {*graph.inputs, *graph.outputs}
    inner = [tensor for tensor in tensors if tensor.origin is not None and tensor not in ends]
    if inner and not any(tensor.name for tensor in inner):
        return  # the names were stripped
    for op in graph.ops:
        for tensor in (*op.operands, *op.outputs):
            if tensor.origin is None and not tensor.name:
                stem, number = _describe(tensor)
                while (name := f"{stem}_{number & 0xFFFFFFFF:08x}") in taken:
                    number += 1
                tensor.name = name
                taken.add(name)


def _describe(tensor: Tensor) -> tuple[str, int]:
    if (op := tensor.producer) is None:
        return "const", hash(tensor.data or 0)
    recipe = ascii([op.kind, op.options, [operand.name for operand in op.operands]])
    return op.label[:5].lower(), zlib.crc32(recipe.encode())


def strip_names(model: Model) -> None:
    """Leave out inner tensor names, source locations and calibration ranges."""
    keyed = {t for s in model.signatures for t in (*s.inputs.values(), *s.outputs.values())}
    kept = keyed.union(*((*graph.inputs, *graph.outputs) for graph in model.entries))
    for graph in model.graphs:
        graph.debug_index = -1
        for op in graph.ops:
            op.debug_index = -1
        for tensor in graph.tensors():
            if tensor not in kept:
                tensor.name = ""
                if tensor.quant and tensor.extras.minimum:
                    tensor.extras = tensor.extras._replace(minimum=None, maximum=None)
    model.set_metadata(_DEBUG_METADATA, None)


def rename(model: Model, new_names: Mapping[str, str], use_keys: bool) -> None:
    """Where an old name is a signature key, the key changes too."""
    if use_keys and not model.signatures:
        raise RequestError(
            "--signature-names needs a signature, and the model has none; use --rename."
        )
    every = [port for side in SIDES for port in ports(model, side)]
    chosen = {port: port.keys[0] for port in reversed(every) if port.keys and use_keys}
    for old, new in new_names.items():
        chosen |= dict.fromkeys(named(every, old, "input or output"), new)
    _set_names(chosen)
    for signature in model.signatures:
        sides = [signature.inputs, signature.outputs]
        renamed = [{new_names.get(key, key): t for key, t in side.items()} for side in sides]
        if list(map(len, renamed)) != list(map(len, sides)):
            raise RequestError(f"signature '{signature.key}' would have one key twice.")
        signature.inputs, signature.outputs = renamed


def _set_names(new_names: Mapping[Port, str]) -> None:
    for port, name in new_names.items():
        port.tensor.name = name
    for graph in {port.graph for port in new_names}:
        given = {port.tensor.name for port in new_names if port.graph is graph}
        for side in SIDES:
            names = [tensor.name for tensor in dict.fromkeys(ends(graph, side))]
            for name in (name for name in names if name in given and names.count(name) > 1):
                raise RequestError(f"two {side}s would be called '{name}'.")
        outer = {*graph.inputs, *graph.outputs}
        for tensor in graph.tensors():
            if tensor.name in given and tensor not in outer:
                tensor.name += "/inner"
