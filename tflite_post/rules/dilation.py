"""Dilated convolutions that a converter has spelled with batches."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tflite_post.analysis.arithmetic import REARRANGING, shape_arithmetic
from tflite_post.analysis.operands import entries, ints, reach, same_padding
from tflite_post.ir import Array, Op, Padding, Tensor
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    View,
    emit,
    known,
    redo,
    require,
    require_unshared,
    reshape,
    rule,
)
from tflite_post.views import Convolution, Reshape

_LINEAR = REARRANGING | {"ADD", "SUB", "CAST"}
_UNKNOWN_PADDING = "the padding that remains after cropping depends on the input"


class SpaceToBatch(View):
    kinds = ("SPACE_TO_BATCH_ND",)


class BatchToSpace(View):
    kinds = ("BATCH_TO_SPACE_ND",)


@rule(Fidelity.ROUNDING)
def fuse_dilation(back: BatchToSpace) -> Proposal | None:
    """space_to_batch -> conv -> batch_to_space  =>  conv[dilated]

    Also around a 1-D convolution, and where the paddings are computed from a dynamic size.
    """
    squeeze = Reshape.behind(back.x)
    conv = Convolution.behind(squeeze.x if squeeze else back.x)
    expand = Reshape.behind(conv.x) if conv and squeeze else None
    forth = conv and SpaceToBatch.behind(expand.x if expand else conv.x)
    if (
        not conv
        or not isinstance(forth, SpaceToBatch)
        or conv.op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D")
    ):
        return None
    require_unshared(forth.out, conv.x, conv.out, back.x)
    blocks, options = known(ints(forth.op.input(1)), "its blocks are computed"), conv.op.options
    is_plain = (
        not conv.pads
        and conv.spans == list(conv.filter[1:3])
        and options["stride_h"] == options["stride_w"] == 1
    )
    require(
        is_plain and blocks == ints(back.op.input(1)),
        "the convolution pads, strides or dilates by itself",
    )
    require(not conv.is_hybrid, "its kernel quantizes each batch at a scale of its own")
    require(
        forth.x.encoding == conv.x.encoding and conv.out.encoding == back.out.encoding,
        "the quantization changes on the way",
    )

    x, amounts = forth.x, _net_padding(forth.op.input(2), back.op.input(2))
    if expand and squeeze:
        unit = known(_unit_axis(expand, squeeze), "the reshapes around it do more than add an axis")
        shape = x.shape or ()
        x = reshape(x, (*shape[:unit], 1, *shape[unit:]))
        blocks.insert(unit - 1, 1)
        amounts.insert(unit - 1, [0, 0])
    require(
        len(blocks) == 2 and bool(expand) == bool(squeeze),
        "its blocks do not match the convolution's axes",
    )
    same = [
        list(same_padding(1, reach(*pair), 1))
        for pair in zip(conv.filter[1:3], blocks, strict=True)
    ]
    if amounts != same and any(map(any, amounts)):
        x = emit("PAD", x, [[0, 0], *amounts, [0, 0]])
    padding = Padding.SAME if amounts == same else Padding.VALID
    y = redo(
        conv.op,
        {0: x},
        padding=padding.value,
        dilation_h_factor=blocks[0],
        dilation_w_factor=blocks[1],
    )
    value = reshape(y, back.out.shape) if squeeze else y
    return Proposal(back.op, {back.out: value}, is_exact=y.is_quantized)


def _unit_axis(expand: Reshape, squeeze: Reshape) -> int | None:
    pairs = ((expand.before, expand.after), (squeeze.after, squeeze.before))
    fitting = (
        axis
        for axis in (1, 2)
        if all(
            len(short) == 3 and long == (*short[:axis], 1, *short[axis:]) for short, long in pairs
        )
    )
    return next(fitting, None)


def _net_padding(paddings: Tensor, crops: Tensor) -> list[list[int]]:
    """Paddings minus crops. What is unknown in them has to cancel.

    Both are linear in their unknown terms, so it is enough to try each term by itself.
    """
    ops: dict[Op, None] = {}
    unknowns: dict[Tensor, Array] = {}
    for end in (paddings, crops):
        _collect(end, ops, unknowns, depth=12)
    trials = [unknowns]
    for tensor, zeros in unknowns.items():
        trials += [{**unknowns, tensor: unit.reshape(zeros.shape)} for unit in np.eye(zeros.size)]
    nets = [values[paddings] - values[crops] for values in (_run(ops, trial) for trial in trials)]
    require(all(np.array_equal(net, nets[0]) for net in nets), _UNKNOWN_PADDING)
    require((nets[0] >= 0).all(), "it crops more than it pads")
    amounts: list[list[int]] = nets[0].astype(int).tolist()
    return amounts


def _collect(
    tensor: Tensor, ops: dict[Op, None], unknowns: dict[Tensor, Array], depth: int
) -> None:
    value, op = known(entries(tensor), _UNKNOWN_PADDING), tensor.producer
    if op in ops or not np.isnan(value).any():
        return
    if (
        op
        and depth
        and op.kind in _LINEAR
        and not op.is_opaque
        and all(entries(t) is not None for t in op.operands)
    ):
        for operand in op.operands:
            _collect(operand, ops, unknowns, depth - 1)
        ops[op] = None
    else:
        unknowns[tensor] = np.zeros(value.shape)


class _Values(dict[Tensor, Array]):
    def __missing__(self, tensor: Tensor) -> Array:
        return known(entries(tensor), _UNKNOWN_PADDING)


def _run(ops: Mapping[Op, None], unknowns: Mapping[Tensor, Array]) -> _Values:
    values = _Values(unknowns)
    for op in ops:
        results = known(shape_arithmetic(op, [values[t] for t in op.operands]), _UNKNOWN_PADDING)
        values.update(zip(op.outputs, results, strict=True))
    return values
