"""The names of inner tensors."""

from __future__ import annotations

import zlib

from tflite_post.ir import Graph, Model, Tensor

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
