"""One table of where each op names its axes. It lets any of them run in another layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflite_post.analysis import kinds
from tflite_post.analysis.operands import ints
from tflite_post.ir import Op, Tensor
from tflite_post.rewrite import constant_value, known, redo, require
from tflite_post.rewrite.build import Operand


class Axes(NamedTuple):
    data: slice = slice(1)  # the inputs that take the new layout
    naming: Sequence[int] = ()  # inputs whose values are axes
    along: Sequence[int] = ()  # inputs that have a row for each axis


_ALL = slice(None)
AXES: dict[str, Axes] = {
    **dict.fromkeys(kinds.ELEMENTWISE | {"CONCATENATION"}, Axes(_ALL)),
    **dict.fromkeys(kinds.REDUCTIONS | {"ARG_MAX", "ARG_MIN", "CUMSUM"}, Axes(naming=[1])),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD", "TILE"), Axes(along=[1])),
    **dict.fromkeys(
        (*kinds.RESIZES, "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "GATHER"), Axes()
    ),
    "SLICE": Axes(along=[1, 2]),
    "STRIDED_SLICE": Axes(along=[1, 2, 3]),
    "SPLIT": Axes(slice(1, 2), naming=[0]),
    "SPLIT_V": Axes(naming=[2]),
}
_ON_LAST_AXIS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")


def data_inputs(op: Op) -> list[Tensor]:
    """Those whose layout matters: not constants, and not single numbers."""
    return [
        t
        for t in op.operands[AXES[op.kind].data]
        if set(t.shape or ()) - {1} and constant_value(t) is None
    ]


def can_permute(op: Op, order: Sequence[int]) -> bool:
    """Whether `op` can work on inputs that are transposed by `order`."""
    if op.kind not in AXES or op.is_opaque:
        return False
    axes, rank, data = AXES[op.kind], len(order), data_inputs(op)
    if not data or any(len(t.shape or ()) != rank for t in data):
        return False
    if any(
        t.shape is None or len(t.shape) > rank or (t.quant and t.quant.per_channel)
        for t in (*op.operands[axes.data], *op.outputs)
    ):
        return False
    if any(ints(op.input(at)) is None for at in axes.naming):
        return False
    if any(
        ints(op.input(at)) is None or (op.input(at).shape or ())[:1] != (rank,) for at in axes.along
    ):
        return False
    if op.kind in _ON_LAST_AXIS:
        return order[-1] == rank - 1
    if op.kind in kinds.RESIZES:
        return {*order[1:3]} == {1, 2} and ints(op.input(1)) is not None
    if op.kind == "GATHER":
        return len(op.input(1).shape or ()) == 1 and not op.options["batch_dims"]
    return not any(
        op.options.get(f"{mask}_mask") for mask in ("ellipsis", "new_axis", "shrink_axis")
    )


def permuted(
    op: Op, order: Sequence[int], moved: Callable[[Tensor], Tensor]
) -> tuple[tuple[Tensor, ...], list[int]]:
    """The outputs of `op` in the new layout, and the order that they are transposed by."""
    axes, rank, data = AXES[op.kind], len(order), data_inputs(op)
    place = [order.index(axis) for axis in range(rank)]
    inputs: dict[int, Operand] = {}
    for at in range(len(op.inputs))[axes.data]:
        tensor = op.input(at)
        inputs[at] = moved(tensor) if tensor in data else _permuted_constant(tensor, order)
    for at in (*axes.naming, *axes.along):
        tensor = op.input(at)
        value = np.array(ints(tensor), tensor.dtype.numpy).reshape(tensor.shape or ())
        inputs[at] = (
            np.array(place, value.dtype)[value] if at in axes.naming else value[list(order)]
        )
    if op.kind in kinds.RESIZES and order[1] == 2:
        inputs[1] = (ints(op.input(1)) or [])[::-1]

    options: dict[str, Any] = {}
    if op.kind in ("CONCATENATION", "GATHER"):
        options["axis"] = place[op.options["axis"]]
    if op.kind == "STRIDED_SLICE":
        for mask in ("begin_mask", "end_mask"):
            options[mask] = sum(
                (op.options[mask] >> axis & 1) << at for at, axis in enumerate(order)
            )
    outputs = known(redo(op, inputs, None, **options).producer, "").outputs

    remaining = list(order)
    if len(op.out.shape or ()) < rank:
        reduced = {axis % rank for axis in ints(op.input(1)) or ()}
        remaining = [axis for axis in order if axis not in reduced]
    return outputs, [sorted(remaining).index(axis) for axis in remaining]


def _permuted_constant(tensor: Tensor, order: Sequence[int]) -> Tensor:
    if not set(tensor.shape or ()) - {1}:
        return tensor
    unpacking = tensor.producer
    stored = unpacking.input(0) if unpacking else tensor
    require(
        not (stored.quant and stored.quant.per_channel), "a constant has a scale for each channel"
    )
    value = known(stored.value, "a constant is bit-packed")
    rank = value.ndim
    value = value.reshape((1,) * (len(order) - rank) + value.shape).transpose(order)
    while value.ndim > rank and value.shape[0] == 1:
        value = value[0]
    constant = Tensor.constant(value, stored.quant)
    return redo(unpacking, {0: constant}) if unpacking else constant
