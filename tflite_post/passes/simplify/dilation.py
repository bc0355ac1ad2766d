"""Dilated convolutions that a converter has spelled with batches."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from tflite_post.ir import Array, Op, Padding, Shape, Tensor
from tflite_post.ops.arithmetic import REARRANGING, shape_arithmetic
from tflite_post.ops.operands import entries, ints, reach, same_padding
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
from tflite_post.rewrite.build import can_spell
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
    if conv is None or conv.op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return None
    expand = Reshape.behind(conv.x) if squeeze else None
    forth = SpaceToBatch.behind(expand.x if expand else conv.x)
    if forth is None or bool(expand) != bool(squeeze):
        return None
    require_unshared(forth.out, conv.x, conv.out, back.x)
    blocks = known(ints(forth.op.input(1)), "its blocks are computed")
    require(blocks == ints(back.op.input(1)), "the two ends have different blocks")
    require(_is_plain(conv), "the convolution pads, strides or dilates by itself")
    require(not conv.is_hybrid, "its kernel quantizes each batch at a scale of its own")
    keeps_encoding = forth.x.encoding == conv.x.encoding and conv.out.encoding == back.out.encoding
    require(keeps_encoding, "the quantization changes on the way")

    amounts = _net_padding(forth.op.input(2), back.op.input(2))
    if expand and squeeze:
        unit = known(_unit_axis(expand, squeeze), "the reshapes around it do more than add an axis")
        blocks.insert(unit - 1, 1)
        amounts.insert(unit - 1, [0, 0])
        y = _without_axis(_dilated(conv, _with_axis(forth.x, unit), blocks, amounts), unit)
    else:
        y = _dilated(conv, forth.x, blocks, amounts)
    return Proposal(back.op, {back.out: y}, is_exact=y.is_quantized)


def _is_plain(conv: Convolution) -> bool:
    is_dilated = conv.spans != list(conv.filter[1:3])
    is_strided = (conv.op.options["stride_h"], conv.op.options["stride_w"]) != (1, 1)
    return not (conv.pads or is_dilated or is_strided)


def _dilated(conv: Convolution, x: Tensor, blocks: list[int], amounts: list[list[int]]) -> Tensor:
    spans = map(reach, conv.filter[1:3], blocks)
    is_same = amounts == [list(same_padding(1, span, 1)) for span in spans]
    if not is_same and any(map(any, amounts)):
        x = emit("PAD", x, [[0, 0], *amounts, [0, 0]])
    padding = (Padding.SAME if is_same else Padding.VALID).value
    height, width = blocks
    return redo(conv.op, {0: x}, padding=padding, dilation_h_factor=height, dilation_w_factor=width)


def _unit_axis(expand: Reshape, squeeze: Reshape) -> int | None:
    """The spatial axis of size 1 that one adds and the other drops."""
    if expand.may_trade_sizes or squeeze.may_trade_sizes:
        return None
    pairs = (expand.before, expand.after), (squeeze.after, squeeze.before)
    for axis in (1, 2):
        if all(long == _shape_with(short, axis) for short, long in pairs):
            return axis
    return None


def _shape_with(shape: Shape, unit: int) -> Shape:
    return (*shape[:unit], 1, *shape[unit:])


def _with_axis(x: Tensor, unit: int) -> Tensor:
    shape = _shape_with(x.dims, unit)
    return reshape(x, shape) if can_spell(shape) else emit("EXPAND_DIMS", x, unit)


def _without_axis(x: Tensor, unit: int) -> Tensor:
    shape = tuple(size for axis, size in enumerate(x.dims) if axis != unit)
    return reshape(x, shape) if can_spell(shape) else emit("SQUEEZE", x, squeeze_dims=(unit,))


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
    nets = [values[paddings] - values[crops] for values in map(partial(_evaluate, ops), trials)]
    require(all(np.array_equal(net, nets[0]) for net in nets), _UNKNOWN_PADDING)
    require((nets[0] >= 0).all(), "it crops more than it pads")
    amounts: list[list[int]] = nets[0].astype(int).tolist()
    return amounts


def _collect(
    tensor: Tensor, ops: dict[Op, None], unknowns: dict[Tensor, Array], depth: int
) -> None:
    """Walk back from a tensor through linear ops. What lies beyond them is unknown, and 0."""
    value, op = known(entries(tensor), _UNKNOWN_PADDING), tensor.producer
    if op in ops or not np.isnan(value).any():
        return
    if op and depth and _is_linear(op):
        for operand in op.operands:
            _collect(operand, ops, unknowns, depth - 1)
        ops[op] = None
    else:
        unknowns[tensor] = np.zeros(value.shape)


def _is_linear(op: Op) -> bool:
    is_small = all(entries(tensor) is not None for tensor in op.operands)
    return op.kind in _LINEAR and not op.is_opaque and is_small


class _Values(dict[Tensor, Array]):
    def __missing__(self, tensor: Tensor) -> Array:
        return known(entries(tensor), _UNKNOWN_PADDING)


def _evaluate(ops: Mapping[Op, None], unknowns: Mapping[Tensor, Array]) -> _Values:
    """What the ops give, with these numbers in the place of what is unknown."""
    values = _Values(unknowns)
    for op in ops:
        results = known(shape_arithmetic(op, [values[t] for t in op.operands]), _UNKNOWN_PADDING)
        values.update(zip(op.outputs, results, strict=True))
    return values
