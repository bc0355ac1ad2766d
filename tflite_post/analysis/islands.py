"""The parts of a quantized model that compute in float."""

from __future__ import annotations

from tflite_post.ir import Model, Op, Tensor


def float_islands(model: Model) -> list[list[Op]]:
    """Each is a connected set of float ops in running order, less the conversions around it."""
    if not any(t.is_quantized for op in model.ops() for t in op.outputs):
        return []
    floating = {op: rank for rank, op in enumerate(model.ops()) if _is_float(op)}
    islands, placed, crossed = [], set[Op](), set[Tensor]()
    for first in (op for op in floating if op not in placed):
        island = [first]
        placed.add(first)
        for op in island:
            for tensor in (
                t for t in (*op.operands, *op.outputs) if _carries_floats(t) and t not in crossed
            ):
                crossed.add(tensor)
                around = (tensor.producer, *tensor.readers)
                joining = [
                    o for o in around if isinstance(o, Op) and o in floating and o not in placed
                ]
                placed.update(joining)
                island += joining
        islands.append(sorted(island, key=floating.__getitem__))
    return islands


def _carries_floats(tensor: Tensor) -> bool:
    return (tensor.dtype.is_float or "complex" in tensor.dtype.label) and not tensor.is_constant


def _is_float(op: Op) -> bool:
    converts = op.kind in ("QUANTIZE", "DEQUANTIZE")
    return not converts and any(map(_carries_floats, (*op.operands, *op.outputs)))
