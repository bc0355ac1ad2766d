"""Runs an op in another layout, if its definition says where it names its axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflite_post.ir import Array, Op, Tensor
from tflite_post.ops import OPS, kinds
from tflite_post.ops.operands import ints
from tflite_post.rewrite import redo, require
from tflite_post.rewrite.build import Operand

_MAX_AXES = 5  # that TRANSPOSE has long taken
AXES = {kind: op.axes for kind, op in OPS.items() if op.axes}


def data_inputs(op: Op) -> list[Tensor]:
    """Those whose layout matters: not constants, and not single numbers."""
    candidates = op.operands[AXES[op.kind].data]
    return [t for t in candidates if not _is_single(t) and _stored(t) is None]


def _is_single(tensor: Tensor) -> bool:
    return all(size == 1 for size in tensor.shape or ())


def _stored(tensor: Tensor) -> Tensor | None:
    """The plain constant that a tensor is, or is dequantized from."""
    unpacking = tensor.producer
    stored = unpacking.input(0) if unpacking and unpacking.kind == "DEQUANTIZE" else tensor
    return None if stored.value is None or stored.extras.details or stored.is_variable else stored


def _is_per_channel(tensor: Tensor) -> bool:
    return tensor.quant is not None and tensor.quant.per_channel


def can_permute(op: Op, order: Sequence[int]) -> bool:
    """Whether `op` can work on inputs that are transposed by `order`."""
    if op.kind not in AXES or op.is_opaque:
        return False
    return _has_rank(op, len(order)) and _knows_axes(op, len(order)) and _allows(op, order)


def _has_rank(op: Op, rank: int) -> bool:
    """Whether all its data has this rank, and nothing else a higher one."""
    operands = op.operands[AXES[op.kind].data]
    if any(t.shape is None or _is_per_channel(t) for t in (*operands, *op.outputs)):
        return False
    ranks = {len(tensor.shape or ()) for tensor in data_inputs(op)}
    return ranks == {rank} and all(len(tensor.shape or ()) <= rank for tensor in operands)


def _knows_axes(op: Op, rank: int) -> bool:
    axes = AXES[op.kind]
    is_known = all(ints(op.input(at)) is not None for at in (*axes.naming, *axes.along))
    return is_known and all((op.input(at).shape or ())[:1] == (rank,) for at in axes.along)


def _allows(op: Op, order: Sequence[int]) -> bool:
    """What single kernels ask for."""
    if AXES[op.kind].needs_last:
        return order[-1] == len(order) - 1
    if op.kind in kinds.RESIZES:
        return {*order[1:3]} == {1, 2} and ints(op.input(1)) is not None
    if op.kind == "GATHER":
        return len(op.input(1).shape or ()) == 1 and not op.options["batch_dims"]
    if op.kind == "PACK":
        return len(order) < _MAX_AXES
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    return not any(map(op.options.get, masks))


def permuted(
    op: Op, order: Sequence[int], moved: Callable[[Tensor], Tensor]
) -> tuple[list[Tensor], list[int]]:
    """The outputs of `op` in the new layout, and the order that they are transposed by."""
    inputs = _axis_operands(op, order)
    for at in range(len(op.inputs))[AXES[op.kind].data]:
        tensor = op.input(at)
        if _is_single(tensor):
            continue
        stored = _stored(tensor)
        inputs[at] = _permuted_constant(tensor, stored, order) if stored else moved(tensor)
    twin = redo(op, inputs, None, **_axis_options(op, order)).producer
    assert twin is not None
    return twin.outputs, _result_order(op, order)


def _axis_operands(op: Op, order: Sequence[int]) -> dict[int, Operand]:
    axes = AXES[op.kind]
    inputs: dict[int, Operand] = {}
    for at in axes.naming:
        named = _array(op.input(at))
        inputs[at] = np.argsort(order).astype(named.dtype)[named]
    for at in axes.along:
        inputs[at] = _array(op.input(at))[list(order)]
    if op.kind in kinds.RESIZES and order[1] == 2:
        inputs[1] = _array(op.input(1))[::-1]
    return inputs


def _array(tensor: Tensor) -> Array:
    return np.array(ints(tensor), tensor.dtype.numpy).reshape(tensor.shape or ())


def _axis_options(op: Op, order: Sequence[int]) -> dict[str, Any]:
    if op.kind in ("CONCATENATION", "GATHER"):
        return {"axis": order.index(op.options["axis"] % len(order))}
    if op.kind == "STRIDED_SLICE":
        return {
            mask: sum((op.options[mask] >> axis & 1) << at for at, axis in enumerate(order))
            for mask in ("begin_mask", "end_mask")
        }
    return {}


def _result_order(op: Op, order: Sequence[int]) -> list[int]:
    rank = len(order)
    if op.kind == "PACK":  # the new axis stays where it is
        new = op.options["axis"] % (rank + 1)
        others = [axis + (axis >= new) for axis in order]
        return [*others[:new], new, *others[new:]]
    if len(op.out.shape or ()) == rank:
        return list(order)
    reduced = {axis % rank for axis in ints(op.input(1)) or ()}
    left = [axis for axis in order if axis not in reduced]
    return [sorted(left).index(axis) for axis in left]


def _permuted_constant(tensor: Tensor, stored: Tensor, order: Sequence[int]) -> Tensor:
    require(not _is_per_channel(stored), "a constant has a scale for each channel")
    value = stored.value
    assert value is not None
    rank = value.ndim
    value = value.reshape((1,) * (len(order) - rank) + value.shape).transpose(order)
    while value.ndim > rank and value.shape[0] == 1:
        value = value[0]
    constant = Tensor.constant(value, stored.quant)
    return redo(tensor.producer, {0: constant}) if tensor.producer else constant
