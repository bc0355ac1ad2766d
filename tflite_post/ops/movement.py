"""Ops that reshape, cut, join, pad or resize their data."""

import math
from collections.abc import Sequence

from tflite_post.ir import DType, Op, Shape, is_static
from tflite_post.ops.opdef import ALL_INPUTS, Axes, Shapes, Trait, define, family
from tflite_post.ops.operands import Unknown, axis_of, ints, partial_index, sizes
from tflite_post.ops.shapes import (
    agree,
    broadcast,
    insert_axis,
    like_first,
    product,
    quotient,
    total,
    unknown_sizes,
    with_axis,
)


def _reshape(op: Op, shapes: Shapes) -> Shape | None:
    operand, count = op.optional_input(1), product(shapes[0])
    if operand and operand.dtype is DType.INT32 and len(shapes[1]) == 1:
        asked = sizes(operand)
    else:
        asked = op.options["new_shape"] or ()
        asked = () if asked == (0,) else asked
    if (ints(operand) or []).count(-1) > 1:
        raise ValueError("it leaves several sizes open")
    if asked is None or count == -1 or asked.count(-1) > 1:
        return asked
    given = math.prod(size for size in asked if size != -1)
    if count % given if -1 in asked and given else count != given:
        raise ValueError(f"{list(shapes[0])} cannot take the shape {list(asked)}")
    return tuple(count // given if size == -1 and given else size for size in asked)


def _squeeze(op: Op, shapes: Shapes) -> Shape | None:
    (x,) = shapes
    axes = {axis_of(axis, len(x)) for axis in op.options["squeeze_dims"] or ()}
    if not axes:
        return tuple(size for size in x if size != 1) if is_static(x) else None
    agree(1, *(x[axis] for axis in axes))
    return tuple(size for axis, size in enumerate(x) if axis not in axes)


def _expand_dims(op: Op, shapes: Shapes) -> Shape:
    axis = ints(op.input(1))
    return insert_axis(shapes[0], axis[0], 1) if axis else unknown_sizes((*shapes[0], 1))


def _transpose(op: Op, shapes: Shapes) -> Shape:
    x, perm = shapes[0], ints(op.input(1))
    if perm is not None and sorted(axis_of(a, len(x)) for a in perm) != list(range(len(x))):
        raise ValueError(f"{perm} is no order of its axes")
    return unknown_sizes(x) if perm is None else tuple(x[axis] for axis in perm)


def _padded(x: Sequence[int], amounts: Sequence[int] | None, sign: int = 1) -> Shape:
    if amounts is None:
        return (-1,) * len(x)
    if min(amounts, default=0) < 0:
        raise ValueError("it pads by a negative amount")
    sides = zip(x, amounts[::2], amounts[1::2], strict=True)
    return tuple(-1 if size == -1 else size + sign * (a + b) for size, a, b in sides)


def _pad(op: Op, shapes: Shapes) -> Shape:
    rows, columns = shapes[1]
    agree(rows, len(shapes[0])), agree(columns, 2)
    return _padded(shapes[0], ints(op.input(1)))


def _slice(op: Op, shapes: Shapes) -> Shape:
    x, result = shapes[0], []
    index = partial_index(op, len(x)) or [Unknown.RANGE] * len(x)
    for size, count, item in zip(x, sizes(op.input(2)) or unknown_sizes(x), index, strict=True):
        begin = item.start if isinstance(item, slice) else 0
        if 0 <= size < begin + max(count, 0):
            raise ValueError("it reaches past its input")
        result.append(count if count != -1 or size == -1 or item is Unknown.RANGE else size - begin)
    return tuple(result)


def _strided_slice(op: Op, shapes: Shapes) -> Shape | None:
    if (index := partial_index(op, len(shapes[0]))) is None:
        return None
    result, axes = [], iter(shapes[0])
    for item in index:
        size = 1 if item is None else next(axes)
        if isinstance(item, slice) and size != -1:
            result.append(len(range(size)[item]))
        elif isinstance(item, int):
            axis_of(item, abs(item) + 1 if size == -1 else size)
        elif item is not Unknown.CELL:
            result.append(1 if item is None else -1)
    return tuple(result)


def _concatenation(op: Op, shapes: Shapes) -> Shape:
    joined = axis_of(op.options["axis"], len(shapes[0]))
    columns = enumerate(zip(*shapes, strict=True))
    return tuple(total(column) if axis == joined else agree(*column) for axis, column in columns)


def _pack(op: Op, shapes: Shapes) -> Shape:
    each = tuple(agree(*column) for column in zip(*shapes, strict=True))
    return insert_axis(each, op.options["axis"], agree(len(shapes), op.options["values_count"]))


def _unpack(op: Op, shapes: Shapes) -> list[Shape]:
    (x,) = shapes
    axis = axis_of(op.options["axis"], len(x))
    return [with_axis(x, axis)] * agree(x[axis], len(op.outputs))


def _split(op: Op, shapes: Shapes) -> list[Shape]:
    is_even, count = op.kind == "SPLIT", len(op.outputs)
    x, axes = shapes[is_even], ints(op.input(0 if is_even else 2))
    parts = [-1] * count if is_even else ints(op.input(1))
    if not axes or parts is None:
        return [unknown_sizes(x)] * count
    axis = axis_of(axes[0], len(x))
    if is_even:
        rest = quotient(x[axis], count)
    elif -1 not in parts:
        rest = agree(x[axis], sum(parts))
    elif parts.count(-1) > 1 or 0 <= x[axis] < sum(parts) + 1:
        raise ValueError(f"it cannot cut the parts {parts}")
    else:
        rest = -1 if x[axis] == -1 else x[axis] - sum(parts) - 1
    return [with_axis(x, axis, rest if part == -1 else part) for part in parts]


def _gather(op: Op, shapes: Shapes) -> Shape:
    x, indexes = shapes
    return with_axis(x, axis_of(op.options["axis"], len(x)), *indexes[op.options["batch_dims"] :])


def _gather_nd(op: Op, shapes: Shapes) -> Shape | None:
    x, (*leading, depth) = shapes
    return None if depth == -1 else (*leading, *x[depth:])


def _tile(op: Op, shapes: Shapes) -> Shape:
    times = sizes(op.input(1)) or unknown_sizes(shapes[0])
    return tuple(map(product, zip(shapes[0], times, strict=True)))


def _broadcast_to(op: Op, shapes: Shapes) -> Shape | None:
    if (asked := sizes(op.input(1))) is None:
        return None
    return tuple(agree(*pair) for pair in zip(asked, broadcast(asked, shapes[0]), strict=True))


def _resize(op: Op, shapes: Shapes) -> Shape:
    (batch, _, _, depth), (height, width) = shapes[0], sizes(op.input(1)) or (-1, -1)
    return (batch, height, width, depth)


def _blocks(op: Op, shapes: Shapes) -> Shape:
    (batch, height, width, depth), block = shapes[0], op.options["block_size"]
    if op.kind == "SPACE_TO_DEPTH":
        return (
            batch,
            quotient(height, block),
            quotient(width, block),
            product((depth, block, block)),
        )
    return (batch, product((height, block)), product((width, block)), quotient(depth, block**2))


def _batch_blocks(op: Op, shapes: Shapes) -> Shape:
    (batch, *spatial, depth), blocks, amounts = shapes[0], ints(op.input(1)), ints(op.input(2))
    rows, columns = shapes[2]
    agree(rows, len(spatial)), agree(columns, 2)
    if blocks is None:
        return (*unknown_sizes(shapes[0][:-1]), depth)
    if op.kind == "SPACE_TO_BATCH_ND":
        spatial = [quotient(*pair) for pair in zip(_padded(spatial, amounts), blocks, strict=True)]
        return (product((batch, *blocks)), *spatial, depth)
    spatial = list(map(product, zip(spatial, blocks, strict=True)))
    return (quotient(batch, math.prod(blocks)), *_padded(spatial, amounts, -1), depth)


# fmt: off
mover = family(Trait.MOVER)
mover("RESHAPE", "1@1.5", Trait.RESHAPE, options="ReshapeOptions", shape=_reshape, first_optional=1,
      micro="!string", late="no_new_shape@2.2")
mover("SQUEEZE", "2:string@2.5 1@1.6", Trait.RESHAPE, options="SqueezeOptions", shape=_squeeze,
      micro="!string", late="!squeeze_dims@2.4")
mover("EXPAND_DIMS", "1@1.10", Trait.RESHAPE, shape=_expand_dims,
      micro="float32/int8/int16+w_int32+!computed")
mover("TRANSPOSE", "9:float16@2.23 8:rank7/bfloat16@2.22 7:int4@2.14.4 6:rank6@2.12 5:int16@2.4 "
      "4:rank5@2.3 3:bool@1.15 2:int8@1.14 1@1.6", shape=_transpose,
      micro="float32/int8/int16+!rank6+!computed+!negative_axis", late="negative_axis@2.13")
mover("REVERSE_V2", "4:float8@2.23 3:int8@2.5 2:bool@2.2 1@1.14", shape=like_first,
      micro="float32/int8/uint8/int16/int32/int64/bool+!rank7", late="several_axes@2.15")
mover("SLICE", "8:float16@2.23 7:int4@2.21 6:uint32@2.14 5:rank5@2.5 4:int16@2.4 3:string@1.14 "
      "2:int8@1.14 1@1.14", shape=_slice, axes=Axes(along=[1, 2]),
      micro="float32/int8/int16/int32/bool+!rank6", late="rank6@2.15")
mover("STRIDED_SLICE", "8:offset@2.14 7:uint32@2.14 6:ellipsis_mask/new_axis_mask@2.6 5:string@2.5 "
      "4:rank5@2.2 3:bool@2.1 2:int8@1.14 1@1.6", options="StridedSliceOptions",
      shape=_strided_slice, axes=Axes(along=[1, 2, 3]),
      micro="float32/int8/int16/int32/bool+!rank5"
      "+!new_axis_mask+!ellipsis_mask+!offset+!few_bounds+!computed",
      late="rank6@2.15 int16@2.2 few_bounds@2.4")
# The regressions of SPLIT are faults of XNNPACK, which those releases use by default.
mover("SPLIT", "5:float8@2.23 4:int16@2.3 3:int32@1.14 2:int8@1.14 1@1.5", options="SplitOptions",
      data=1, shape=_split, axes=Axes(slice(1, 2), naming=[0]),
      micro="float32/int8/int16/int32+!computed", late="int64@2.15",
      broken="float32+first_result_unread@2.9-2.13 int8/uint8+first_result_unread@2.12-2.13")
mover("SPLIT_V", "3:float8@2.23 2:int8@2.3 1@1.13.1", options="SplitVOptions", shape=_split,
      axes=Axes(naming=[2]), micro="float32/int8/int16/int32+!computed")
mover("UNPACK",
      "6:float8@2.23 5:float16/bfloat16@2.22 4:int16@2.3 3:bool@2.2 2:int8/uint8@1.14 1@1.11",
      options="UnpackOptions", shape=_unpack, micro="float32 int8 int16 int32", late="rank5@2.2")
mover("GATHER", "8:float8@2.23 7:int4@2.15 6:w_int16@2.13 5:batch_dims@2.5 4:int16@2.4 3:bool@1.15 "
      "2:int8@1.14 1@1.6", options="GatherOptions", shape=_gather, axes=Axes(),
      micro="float32/int8+w_int32")
mover("GATHER_ND", "6:float8@2.23 5:bool@2.16 4:w_int16@2.13 3:int16@2.5 2:string@2.3 1@1.14",
      shape=_gather_nd, micro="float32/int8+w_int32")
mover("TILE", "3:int8@2.8 2:string@2.2 1@1.10.1", shape=_tile, axes=Axes(along=[1]),
      late="int16@2.15")
mover("BROADCAST_TO", "5:float16@2.23 4:float8@2.23 3:int8/int16@2.5 2@2.5", shape=_broadcast_to,
      micro="!string+!out_rank6+!computed")
mover("MIRROR_PAD", "3:int16@2.13 2:int8@2.3 1@1.13.1", options="MirrorPadOptions", shape=_pad,
      axes=Axes(along=[1]), micro="float32 int8", late="bool@2.15")
mover("RESIZE_NEAREST_NEIGHBOR",
      "4:int16@2.4 3:half_pixel_centers/align_corners@2.3 2:int8@1.14 1@1.13.1", Trait.RESIZE,
      options="ResizeNearestNeighborOptions", shape=_resize, axes=Axes(),
      micro="float32/int8/int16+!computed")
mover("SPACE_TO_DEPTH", "2:int8@1.14 1@1.5", options="SpaceToDepthOptions", shape=_blocks,
      micro="float32 int8")
mover("DEPTH_TO_SPACE", "2:int8@2.5 1@2.1", options="DepthToSpaceOptions", shape=_blocks,
      micro="float32 int8")
mover("BATCH_TO_SPACE_ND", "4:int16@2.13 3:!rank4/rank5@2.3 2:int8@1.14 1@1.6", shape=_batch_blocks,
      micro="float32 int8", late="bool@2.15")

define("SPACE_TO_BATCH_ND", "4:int16@2.13 3:!rank4/rank5@2.3 2:int8@1.14 1@1.6",
       Trait.COPY | Trait.RAW, shape=_batch_blocks, micro="float32 int8", late="bool@2.15")
define("PAD", "6:float8@2.23 5:bool@2.20 4:rank5@2.6 3:int16@2.4 2:int8@1.14 1@1.5",
       Trait.COPY | Trait.RAW, shape=_pad, axes=Axes(along=[1]),
       micro="float32/int8/int16/int32+w_int32+!rank6+!computed", late="rank6@2.15 w_int64@2.14")
define("PADV2", "6:float8@2.23 5:bool@2.20 4:rank5@2.6 3:int16@2.4 2:int8@1.14 1@1.9",
       Trait.COPY | Trait.RAW, shape=_pad, axes=Axes(along=[1]), first_optional=2,
       micro="float32/int8/int16/int32+w_int32+!rank6+!computed", late="rank6@2.15 w_int64@2.14")
define("CONCATENATION",
       "7:float8@2.23 6:float16@2.23 5:int4@2.21 4:uint32@2.14 3:int16@2.3 2:int8@1.14 1@1.5",
       Trait.COPY, options="ConcatenationOptions", shape=_concatenation, axes=ALL_INPUTS,
       micro="float32/int8/int16/int32/int64/bool+!many_inputs+!fused_activation_function"
       "+!rank7+!mixed", late="bool@2.4")
define("PACK", "5:float8@2.23 4:uint32@2.14 3:int16@2.3 2:int8@1.14 1@1.11", Trait.COPY | Trait.RAW,
       options="PackOptions", shape=_pack, axes=ALL_INPUTS,
       micro="float32 int8 int16 int32 int64")
define("RESIZE_BILINEAR", "4:int16@2.5 3:half_pixel_centers@2.2 2:int8@1.14 1@1.7",
       Trait.RESIZE | Trait.RAW, options="ResizeBilinearOptions", shape=_resize, axes=Axes(),
       micro="float32/int8+!computed", late="int8+half_pixel_centers@2.5")
define("DYNAMIC_UPDATE_SLICE",
       "6:bfloat16@2.22 5:int4@2.21 4:int16@2.20 3:float16@2.19 2:third_int64@2.17 1@2.9",
       Trait.COPY, shape=like_first, micro="float32 int8 int16 int32", late="uint8@2.15")
define("REVERSE_SEQUENCE", "1@1.14", options="ReverseSequenceOptions", shape=like_first)
define("MATRIX_SET_DIAG", "1@1.14", shape=like_first)
define("DILATE", "1@2.15")
