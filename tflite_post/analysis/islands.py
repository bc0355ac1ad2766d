"""The parts of a quantized model that compute in float."""

from tflite_post.ir import Model, Op, Tensor


def float_islands(model: Model) -> list[list[Op]]:
    """Each is a connected set of float ops in running order, less the conversions around it."""
    if not any(t.is_quantized for op in model.ops() for t in op.outputs):
        return []
    floating = {op: rank for rank, op in enumerate(model.ops()) if _is_float(op)}
    unplaced, crossed = set(floating), set[Tensor]()
    islands = [_take_island(op, unplaced, crossed) for op in floating if op in unplaced]
    return [sorted(island, key=floating.__getitem__) for island in islands]


def _take_island(first: Op, unplaced: set[Op], crossed: set[Tensor]) -> list[Op]:
    island = [first]
    unplaced.remove(first)
    for op in island:
        links = set(filter(_carries_floats, (*op.operands, *op.outputs))) - crossed
        crossed |= links
        around = (other for tensor in links for other in (tensor.producer, *tensor.readers))
        joining = {other for other in around if isinstance(other, Op) and other in unplaced}
        unplaced -= joining
        island += joining
    return island


def _carries_floats(tensor: Tensor) -> bool:
    return (tensor.dtype.is_float or "complex" in tensor.dtype.label) and not tensor.is_constant


def _is_float(op: Op) -> bool:
    converts = op.kind in ("QUANTIZE", "DEQUANTIZE", "DENSIFY")
    return not converts and any(map(_carries_floats, (*op.operands, *op.outputs)))
