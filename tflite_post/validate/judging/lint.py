"""Faults that an interpreter forgives, and that another runtime or compiler would not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tflite_post.analysis.in_place import overwrites
from tflite_post.ir import DType, Graph, Model, Op, Tensor
from tflite_post.ops import kinds
from tflite_post.ops.versions import first_runtime, required_version
from tflite_post.validate.measure import fits

_BIAS_SCALE_TOLERANCE = 1e-3


def order_faults(model: Model) -> list[str]:
    return [fault for graph in model.graphs for fault in _order_faults(graph)]


def _order_faults(graph: Graph) -> Iterator[str]:
    inputs = set(graph.inputs)
    for op, rank in graph.ops.items():
        for tensor in op.operands:
            if tensor.producer and graph.ops[tensor.producer] >= rank:
                yield f"{op} runs before the op that writes '{tensor.name}'."
            is_given = tensor.is_constant or tensor.is_variable or tensor in inputs
            # A custom op may list its scratch tensors.
            if not (tensor.producer or is_given or op.is_custom) and tensor.nbytes:
                yield f"{op} reads '{tensor.name}', which nothing writes."


def _lint(ops: Iterable[Op], shape_errors: Mapping[Op, str]) -> Iterator[tuple[str, str]]:
    """Each fault as its kind and a sentence. `shape_errors` come from shape inference."""
    for op in ops:
        if op in shape_errors:
            yield "malformed", f"{op} cannot take its inputs: {shape_errors[op]}."
            continue
        if fault := _version_fault(op):
            yield "version", fault
        for tensor in op.outputs:
            stored, shape = tensor.stored_shape, tensor.shape
            if stored and shape is not None and not fits(stored, shape):
                yield "shape", f"{op} is stored as {list(stored)}, but gives {list(shape)}."
        if not op.is_opaque and op.out.is_quantized:
            yield from _quantization_faults(op)


def _version_fault(op: Op) -> str | None:
    needed = required_version(op)
    if op.version < needed:
        return f"{op} says version {op.version}, but needs {needed}."
    if first_runtime(op.kind, needed) and not first_runtime(op.kind, op.version):
        return f"{op} says version {op.version}, which no runtime knows."
    return None


def _quantization_faults(op: Op) -> Iterator[tuple[str, str]]:
    x, out = op.input(kinds.data_position(op.kind)), op.out
    is_joining = op.kind in ("PACK", "MINIMUM", "MAXIMUM") or (
        op.kind == "CONCATENATION" and out.dtype is not DType.UINT8
    )
    if op.kind in kinds.RAW or is_joining:
        sides = (*(op.operands if is_joining else [x]), *op.outputs)
        if any(tensor.encoding != out.encoding for tensor in sides):
            yield "scales", f"{op} needs one scale and zero point on all its tensors."
    if op.kind in kinds.LINEAR and not _bias_fits(op, x):
        yield "bias", f"The bias scale of {op} is not that of its input times its weights."


def _bias_fits(op: Op, x: Tensor) -> bool:
    weights, bias = op.input(1), op.optional_input(kinds.bias_position(op.kind))
    if not (x.quant and weights.quant and bias and bias.quant and bias.is_quantized):
        return True
    expected, stated = x.quant.scale * weights.quant.scales, bias.quant.scales
    is_comparable = len(stated) in (1, len(expected)) or len(expected) == 1
    return is_comparable and bool(np.allclose(stated, expected, _BIAS_SCALE_TOLERANCE, 0))


def added_lint(
    a: Model, b: Model, changed: Sequence[Op], shape_errors: Mapping[Op, str]
) -> list[str]:
    """A fault counts if the result has more of its kind than the original."""
    if not (found := list(_lint(changed, shape_errors))):
        return []
    before, after = (_count_faults(model, shape_errors) for model in (a, b))
    return [sentence for kind, sentence in found if after[kind] > before[kind]]


def _count_faults(model: Model, shape_errors: Mapping[Op, str]) -> Counter[str]:
    """The copies of an op that strips make count as one."""
    distinct = {
        (kind, op.kind, op.version, *(t.encoding for t in (*op.operands, *op.outputs)))
        for op in model.ops()
        for kind, _ in _lint([op], shape_errors)
    }
    return Counter(str(fault[0]) for fault in distinct)


def added_overwrites(a: Model, b: Model) -> list[str]:
    """In-place writes over a live tensor, which a run that keeps all tensors cannot show."""
    found = [chain for graph in b.graphs for chain in overwrites(graph)]
    known = sum(1 for graph in a.graphs for _ in overwrites(graph)) if found else 0
    return [
        f"LiteRT would run {op} over a tensor that {reader} reads later."
        for op, reader, *_ in found[known:]
    ]
