"""Runs an op in another layout, if its definition says where it names its axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflite_post.analysis.weights import Weight
from tflite_post.ir import Array, Op, Tensor
from tflite_post.ops import OPS, kinds
from tflite_post.ops.operands import ints
from tflite_post.rewrite import redo, require
from tflite_post.rewrite.build import Operand

_MAX_AXES = 5  # the most that old releases of TRANSPOSE take
AXES = {kind: op.axes for kind, op in OPS.items() if op.axes}


def data_inputs(op: Op) -> list[Tensor]:
    """The inputs whose layout matters: not constants, and not single numbers."""
    candidates = op.operands[AXES[op.kind].data]
    return [t for t in candidates if not _is_single(t) and not Weight.of(t)]


def _is_single(tensor: Tensor) -> bool:
    return all(size == 1 for size in tensor.dims)


def can_permute(op: Op, perm: Sequence[int]) -> bool:
    """Whether `op` can work on inputs that are transposed by `perm`."""
    if op.kind not in AXES or op.is_opaque:
        return False
    return _has_rank(op, len(perm)) and _knows_axes(op, len(perm)) and _kind_allows(op, perm)


def _has_rank(op: Op, rank: int) -> bool:
    """Whether all its data has this rank, and nothing else a higher one."""
    operands = op.operands[AXES[op.kind].data]
    if any(t.shape is None or t.is_per_channel for t in (*operands, *op.outputs)):
        return False
    ranks = {tensor.rank for tensor in data_inputs(op)}
    return ranks == {rank} and all(tensor.rank <= rank for tensor in operands)


def _knows_axes(op: Op, rank: int) -> bool:
    axes = AXES[op.kind]
    is_known = all(ints(op.input(at)) is not None for at in (*axes.naming, *axes.along))
    return is_known and all(op.input(at).dims[:1] == (rank,) for at in axes.along)


def _kind_allows(op: Op, perm: Sequence[int]) -> bool:
    """What particular kinds of op ask of a new layout."""
    if AXES[op.kind].needs_last:
        return perm[-1] == len(perm) - 1
    if op.kind in kinds.RESIZES:
        return {*perm[1:3]} == {1, 2} and ints(op.input(1)) is not None
    if op.kind == "GATHER":
        return op.input(1).rank == 1 and not op.options["batch_dims"]
    if op.kind == "PACK":
        return len(perm) < _MAX_AXES
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    return not any(map(op.options.get, masks))


def permuted(
    op: Op, perm: Sequence[int], moved: Callable[[Tensor], Tensor]
) -> tuple[list[Tensor], list[int]]:
    """The outputs of `op` in the new layout, and the permutation that they are transposed by."""
    inputs = _axis_operands(op, perm)
    for at in range(len(op.inputs))[AXES[op.kind].data]:
        tensor = op.input(at)
        if _is_single(tensor):
            continue
        weight = Weight.of(tensor)
        inputs[at] = _permuted_weight(weight, perm) if weight else moved(tensor)
    counterpart = redo(op, inputs, None, **_axis_options(op, perm)).producer
    assert counterpart is not None
    return counterpart.outputs, _result_perm(op, perm)


def _axis_operands(op: Op, perm: Sequence[int]) -> dict[int, Operand]:
    axes = AXES[op.kind]
    inputs: dict[int, Operand] = {}
    for at in axes.naming:
        named = _array(op.input(at))
        inputs[at] = np.argsort(perm).astype(named.dtype)[named]
    for at in axes.along:
        inputs[at] = _array(op.input(at))[list(perm)]
    if op.kind in kinds.RESIZES and perm[1] == 2:
        inputs[1] = _array(op.input(1))[::-1]
    return inputs


def _array(tensor: Tensor) -> Array:
    return np.array(ints(tensor), tensor.dtype.numpy).reshape(tensor.dims)


def _axis_options(op: Op, perm: Sequence[int]) -> dict[str, Any]:
    if op.kind in ("CONCATENATION", "GATHER"):
        return {"axis": perm.index(op.options["axis"] % len(perm))}
    if op.kind == "STRIDED_SLICE":
        return {
            mask: sum((op.options[mask] >> axis & 1) << at for at, axis in enumerate(perm))
            for mask in ("begin_mask", "end_mask")
        }
    return {}


def _result_perm(op: Op, perm: Sequence[int]) -> list[int]:
    rank = len(perm)
    if op.kind == "PACK":  # the new axis stays where it is
        new = op.options["axis"] % (rank + 1)
        others = [axis + (axis >= new) for axis in perm]
        return [*others[:new], new, *others[new:]]
    if op.out.rank == rank:
        return list(perm)
    reduced = {axis % rank for axis in ints(op.input(1)) or ()}
    left = [axis for axis in perm if axis not in reduced]
    return [sorted(left).index(axis) for axis in left]


def _permuted_weight(weight: Weight, perm: Sequence[int]) -> Tensor:
    require(not weight.stored.is_per_channel, "a constant has a scale for each channel")
    value, rank = weight.values, weight.stored.rank
    value = value.reshape((1,) * (len(perm) - rank) + value.shape).transpose(perm)
    while value.ndim > rank and value.shape[0] == 1:
        value = value[0]
    return weight.with_values(value)
