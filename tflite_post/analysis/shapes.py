"""The shapes that each op gives. A rule that fails with an error has found a malformed op."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import TypeAlias

from tflite_post.analysis import kinds
from tflite_post.analysis.operands import (
    Unknown,
    axis_of,
    ints,
    partial_index,
    reach,
    sizes,
    window_count,
)
from tflite_post.ir import DType, Op, Shape, is_static

ShapeRule: TypeAlias = Callable[[Op, Sequence[Shape]], "Shape | list[Shape] | None"]
"""From an op and the shapes of its inputs to that of its output, or a list for several."""

SHAPE_RULES: dict[str, ShapeRule] = {}


def _for(*families: str | Iterable[str]) -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        for family in families:
            SHAPE_RULES.update(
                dict.fromkeys(family.split() if isinstance(family, str) else family, rule)
            )
        return rule

    return register


@lru_cache(256)
def broadcast(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape != result:
            pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
            result = tuple(b if a == 1 else a if b == 1 else _agree(a, b) for a, b in pairs)[::-1]
    return result


def _agree(*candidates: int) -> int:
    known = set(candidates) - {-1}
    if len(known) > 1:
        raise ValueError(f"the sizes {' and '.join(map(str, sorted(known)))} must be equal")
    return known.pop() if known else -1


def _product(factors: Sequence[int]) -> int:
    return -1 if -1 in factors else math.prod(factors)


def _sum(terms: Sequence[int]) -> int:
    return -1 if -1 in terms else sum(terms)


def _split(size: int, parts: int) -> int:
    if size != -1 and size % parts:
        raise ValueError(f"{size} does not divide by {parts}")
    return -1 if size == -1 else size // parts


def _with(shape: Shape, axis: int, *replacement: int) -> Shape:
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


def _insert(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def _unknown(shape: Shape) -> Shape:
    return (-1,) * len(shape)


def _count(op: Op, position: int) -> int:
    """The size that a scalar input gives."""
    return (ints(op.input(position)) or [-1])[0]


@_for(kinds.UNARY, "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION DENSIFY FAKE_QUANT REAL IMAG COMPLEX_ABS")
def _unary(op: Op, shapes: Sequence[Shape]) -> Shape:
    (shape,) = shapes
    return shape


@_for(
    "REVERSE_V2 REVERSE_SEQUENCE DYNAMIC_UPDATE_SLICE LOCAL_RESPONSE_NORMALIZATION",
    "MATRIX_SET_DIAG BUCKETIZE ADD_N",
)
def _like_first(op: Op, shapes: Sequence[Shape]) -> Shape:
    return shapes[0]


@_for("CUMSUM")
def _cumsum(op: Op, shapes: Sequence[Shape]) -> Shape:
    for axis in ints(op.input(1)) or ():
        axis_of(axis, len(shapes[0]))
    return shapes[0]


@_for(kinds.BINARY)
def _binary(op: Op, shapes: Sequence[Shape]) -> Shape:
    left, right = shapes
    if op.input(0).dtype is not op.input(1).dtype and op.kind != "PRELU":
        raise ValueError("its inputs differ in type")
    result = broadcast(left, right)
    if op.kind == "PRELU":  # only the slopes broadcast
        return tuple(_agree(*pair) for pair in zip(left, result, strict=True))
    return result


@_for("SELECT SELECT_V2")
def _select(op: Op, shapes: Sequence[Shape]) -> Shape:
    condition, chosen, other = shapes
    return broadcast(chosen, other, condition if op.kind == "SELECT_V2" else ())


def _windows(op: Op, spatial: Sequence[int], kernel: Sequence[int]) -> list[int]:
    """Sizes along the last of depth, height and width."""
    options = op.options
    return [
        window_count(
            size,
            reach(cells, 1 if op.kind in kinds.POOLS else options[f"dilation_{axis}_factor"]),
            options[f"stride_{axis}"],
            options["padding"],
        )
        for axis, size, cells in zip("dhw"[-len(kernel) :], spatial, kernel, strict=True)
    ]


def _channels(op: Op, count: int) -> int:
    """The output channels, which the bias and the scales must match."""
    bias, quant = op.optional_input(kinds.bias_position(op.kind)), op.input(1).quant
    scales = len(quant.scales) if quant and quant.per_channel else -1
    return _agree(count, _product(bias.shape or (-1,)) if bias else -1, scales)


@_for("CONV_2D DEPTHWISE_CONV_2D")
def _conv(op: Op, shapes: Sequence[Shape]) -> Shape:
    (batch, height, width, depth), (count, rows, columns, last) = shapes[:2]
    if op.kind == "DEPTHWISE_CONV_2D":
        count = last
    if -1 not in (depth, last):
        _split(*((depth, last) if op.kind == "CONV_2D" else (last, depth)))
    return (batch, *_windows(op, (height, width), (rows, columns)), _channels(op, count))


@_for("CONV_3D")
def _conv_3d(op: Op, shapes: Sequence[Shape]) -> Shape:
    (batch, *spatial, depth), (*kernel, taken, count) = shapes[:2]
    _agree(depth, taken), _agree(len(kernel), 3)
    return (batch, *_windows(op, spatial, kernel), _channels(op, count))


@_for("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _transpose_conv(op: Op, shapes: Sequence[Shape]) -> Shape:
    _, weights, x = shapes[:3]
    rank = _agree(len(x), len(weights), 4 if op.kind == "TRANSPOSE_CONV" else 5)
    batch, *spatial, depth = asked = sizes(op.input(0)) or _unknown(x)
    _agree(len(asked), rank), _agree(x[-1], weights[-1])
    if op.kind == "TRANSPOSE_CONV" and is_static(x[1:3]):
        for axis, size, given, cells in zip("hw", spatial, x[1:3], weights[1:3], strict=True):
            stride = op.options[f"stride_{axis}"]
            _agree(given, window_count(size, cells, stride, op.options["padding"]))
    count = weights[0 if rank == 4 else 3]
    if -1 not in (batch, x[0]) and batch != x[0]:
        raise ValueError(f"its output is made for a batch of {batch}")
    return (_agree(batch, x[0]), *spatial, _channels(op, _agree(count, depth)))


@_for(kinds.POOLS)
def _pool(op: Op, shapes: Sequence[Shape]) -> Shape:
    ((batch, height, width, depth),) = shapes
    kernel = op.options["filter_height"], op.options["filter_width"]
    return (batch, *_windows(op, (height, width), kernel), depth)


@_for("FULLY_CONNECTED")
def _fully_connected(op: Op, shapes: Sequence[Shape]) -> Shape:
    x, (count, depth) = shapes[:2]
    if op.options["keep_num_dims"]:
        _agree(x[-1], depth)
        return (*x[:-1], _channels(op, count))
    return (-1 if depth == -1 else _split(_product(x), depth), _channels(op, count))


@_for("BATCH_MATMUL")
def _batch_matmul(op: Op, shapes: Sequence[Shape]) -> Shape:
    left, right = shapes
    rows, depth = left[-2:][:: -1 if op.options["adj_x"] else 1]
    taken, columns = right[-2:][:: -1 if op.options["adj_y"] else 1]
    _agree(depth, taken)
    return (*broadcast(left[:-2], right[:-2]), rows, columns)


@_for("RESHAPE")
def _reshape(op: Op, shapes: Sequence[Shape]) -> Shape | None:
    operand, count = op.optional_input(1), _product(shapes[0])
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


@_for("SQUEEZE")
def _squeeze(op: Op, shapes: Sequence[Shape]) -> Shape | None:
    (x,) = shapes
    axes = {axis_of(axis, len(x)) for axis in op.options["squeeze_dims"] or ()}
    if not axes:
        return tuple(size for size in x if size != 1) if is_static(x) else None
    _agree(1, *(x[axis] for axis in axes))
    return tuple(size for axis, size in enumerate(x) if axis not in axes)


@_for("EXPAND_DIMS")
def _expand_dims(op: Op, shapes: Sequence[Shape]) -> Shape:
    axis = ints(op.input(1))
    return _insert(shapes[0], axis[0], 1) if axis else _unknown((*shapes[0], 1))


@_for("TRANSPOSE")
def _transpose(op: Op, shapes: Sequence[Shape]) -> Shape:
    x, order = shapes[0], ints(op.input(1))
    if order is not None and sorted(axis_of(a, len(x)) for a in order) != list(range(len(x))):
        raise ValueError(f"{order} is no order of its axes")
    return _unknown(x) if order is None else tuple(x[axis] for axis in order)


def _padded(x: Sequence[int], amounts: Sequence[int] | None, sign: int = 1) -> Shape:
    if amounts is None:
        return (-1,) * len(x)
    if min(amounts, default=0) < 0:
        raise ValueError("it pads by a negative amount")
    sides = zip(x, amounts[::2], amounts[1::2], strict=True)
    return tuple(-1 if size == -1 else size + sign * (a + b) for size, a, b in sides)


@_for("PAD PADV2 MIRROR_PAD")
def _pad(op: Op, shapes: Sequence[Shape]) -> Shape:
    rows, columns = shapes[1]
    _agree(rows, len(shapes[0])), _agree(columns, 2)
    return _padded(shapes[0], ints(op.input(1)))


@_for("SLICE")
def _slice(op: Op, shapes: Sequence[Shape]) -> Shape:
    x, result = shapes[0], []
    index = partial_index(op, len(x)) or [Unknown.RANGE] * len(x)
    for size, count, item in zip(x, sizes(op.input(2)) or _unknown(x), index, strict=True):
        begin = item.start if isinstance(item, slice) else 0
        if 0 <= size < begin + max(count, 0):
            raise ValueError("it reaches past its input")
        result.append(count if count != -1 or size == -1 or item is Unknown.RANGE else size - begin)
    return tuple(result)


@_for("STRIDED_SLICE")
def _strided_slice(op: Op, shapes: Sequence[Shape]) -> Shape | None:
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


@_for("CONCATENATION")
def _concatenation(op: Op, shapes: Sequence[Shape]) -> Shape:
    joined = axis_of(op.options["axis"], len(shapes[0]))
    columns = enumerate(zip(*shapes, strict=True))
    return tuple(_sum(column) if axis == joined else _agree(*column) for axis, column in columns)


@_for("PACK")
def _pack(op: Op, shapes: Sequence[Shape]) -> Shape:
    each = tuple(_agree(*column) for column in zip(*shapes, strict=True))
    return _insert(each, op.options["axis"], _agree(len(shapes), op.options["values_count"]))


@_for("UNPACK")
def _unpack(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    (x,) = shapes
    axis = axis_of(op.options["axis"], len(x))
    return [_with(x, axis)] * _agree(x[axis], len(op.outputs))


@_for("SPLIT SPLIT_V")
def _split_op(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    is_even, count = op.kind == "SPLIT", len(op.outputs)
    x, axes = shapes[is_even], ints(op.input(0 if is_even else 2))
    parts = [-1] * count if is_even else ints(op.input(1))
    if not axes or parts is None:
        return [_unknown(x)] * count
    axis = axis_of(axes[0], len(x))
    if is_even:
        rest = _split(x[axis], count)
    elif -1 not in parts:
        rest = _agree(x[axis], sum(parts))
    elif parts.count(-1) > 1 or 0 <= x[axis] < sum(parts) + 1:
        raise ValueError(f"it cannot cut the parts {parts}")
    else:
        rest = -1 if x[axis] == -1 else x[axis] - sum(parts) - 1
    return [_with(x, axis, rest if part == -1 else part) for part in parts]


@_for(kinds.REDUCTIONS, "ARG_MAX ARG_MIN")
def _reduce(op: Op, shapes: Sequence[Shape]) -> Shape | None:
    x, axes = shapes[0], ints(op.input(1))
    keeps = op.kind in kinds.REDUCTIONS and op.options["keep_dims"]
    if axes is None or not x:
        return _unknown(x) if keeps or not x else None
    reduced = {axis_of(axis, len(x)) for axis in axes}
    return tuple(1 if a in reduced else n for a, n in enumerate(x) if keeps or a not in reduced)


@_for("GATHER")
def _gather(op: Op, shapes: Sequence[Shape]) -> Shape:
    x, indexes = shapes
    return _with(x, axis_of(op.options["axis"], len(x)), *indexes[op.options["batch_dims"] :])


@_for("GATHER_ND")
def _gather_nd(op: Op, shapes: Sequence[Shape]) -> Shape | None:
    x, (*leading, depth) = shapes
    return None if depth == -1 else (*leading, *x[depth:])


@_for("EMBEDDING_LOOKUP")
def _embedding(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (shapes[0][0], *shapes[1][1:])


@_for("ONE_HOT")
def _one_hot(op: Op, shapes: Sequence[Shape]) -> Shape:
    return _insert(shapes[0], op.options["axis"], _count(op, 1))


@_for("TOPK_V2")
def _top_k(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    return [(*shapes[0][:-1], _count(op, 1))] * 2


@_for("TILE")
def _tile(op: Op, shapes: Sequence[Shape]) -> Shape:
    times = sizes(op.input(1)) or _unknown(shapes[0])
    return tuple(map(_product, zip(shapes[0], times, strict=True)))


@_for("FILL RANDOM_UNIFORM RANDOM_STANDARD_NORMAL SPARSE_TO_DENSE SCATTER_ND")
def _fill(op: Op, shapes: Sequence[Shape]) -> Shape | None:
    return sizes(op.input({"SPARSE_TO_DENSE": 1, "SCATTER_ND": 2}.get(op.kind, 0)))


@_for("BROADCAST_TO")
def _broadcast_to(op: Op, shapes: Sequence[Shape]) -> Shape | None:
    if (asked := sizes(op.input(1))) is None:
        return None
    return tuple(_agree(*pair) for pair in zip(asked, broadcast(asked, shapes[0]), strict=True))


@_for("BROADCAST_ARGS")
def _broadcast_args(op: Op, shapes: Sequence[Shape]) -> Shape:
    (left,), (right,) = shapes
    return (-1 if -1 in (left, right) else max(left, right),)


@_for("SHAPE")
def _shape(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (len(shapes[0]),)


@_for("RANK")
def _rank(op: Op, shapes: Sequence[Shape]) -> Shape:
    return ()


@_for("RANGE")
def _range(op: Op, shapes: Sequence[Shape]) -> Shape:
    bounds = [known[0] for known in map(ints, op.inputs) if known]
    return (len(range(*bounds)) if len(bounds) == 3 else -1,)


@_for("WHERE")
def _where(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (-1, len(shapes[0]))


@_for("UNIQUE")
def _unique(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    return [(-1,), shapes[0]]


@_for(kinds.RESIZES)
def _resize(op: Op, shapes: Sequence[Shape]) -> Shape:
    (batch, _, _, depth), (height, width) = shapes[0], sizes(op.input(1)) or (-1, -1)
    return (batch, height, width, depth)


@_for("SPACE_TO_DEPTH DEPTH_TO_SPACE")
def _blocks(op: Op, shapes: Sequence[Shape]) -> Shape:
    (batch, height, width, depth), block = shapes[0], op.options["block_size"]
    if op.kind == "SPACE_TO_DEPTH":
        return (batch, _split(height, block), _split(width, block), _product((depth, block, block)))
    return (batch, _product((height, block)), _product((width, block)), _split(depth, block**2))


@_for("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def _batch_blocks(op: Op, shapes: Sequence[Shape]) -> Shape:
    (batch, *spatial, depth), blocks, amounts = shapes[0], ints(op.input(1)), ints(op.input(2))
    rows, columns = shapes[2]
    _agree(rows, len(spatial)), _agree(columns, 2)
    if blocks is None:
        return (*_unknown(shapes[0][:-1]), depth)
    if op.kind == "SPACE_TO_BATCH_ND":
        spatial = [_split(*pair) for pair in zip(_padded(spatial, amounts), blocks, strict=True)]
        return (_product((batch, *blocks)), *spatial, depth)
    spatial = list(map(_product, zip(spatial, blocks, strict=True)))
    return (_split(batch, math.prod(blocks)), *_padded(spatial, amounts, -1), depth)


@_for("RFFT2D")
def _rfft(op: Op, shapes: Sequence[Shape]) -> Shape:
    rows, columns = sizes(op.input(1)) or (-1, -1)
    return (*shapes[0][:-2], rows, -1 if columns == -1 else columns // 2 + 1)


@_for("MATRIX_DIAG")
def _matrix_diag(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (*shapes[0], shapes[0][-1])


@_for("BITCAST")
def _bitcast(op: Op, shapes: Sequence[Shape]) -> Shape:
    (x,), before, after = shapes, op.input(0).dtype.bits, op.out.dtype.bits
    if before >= after:
        return x if before == after else (*x, before // after)
    _agree(x[-1], after // before)
    return x[:-1]


@_for("MULTINOMIAL")
def _multinomial(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (shapes[0][0], _count(op, 1))


@_for("SEGMENT_SUM")
def _segments(op: Op, shapes: Sequence[Shape]) -> Shape:
    ids = ints(op.input(1))
    return (ids[-1] + 1 if ids else -1, *shapes[0][1:])


@_for("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN")
def _unsorted_segments(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (_count(op, 2), *shapes[0][len(shapes[1]) :])


@_for("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _suppression(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    """The lists are padded to the most that may be chosen; the last output counts the rest."""
    return [*[(_count(op, 2),)] * (len(op.outputs) - 1), ()]


@_for("SVDF")
def _svdf(op: Op, shapes: Sequence[Shape]) -> Shape:
    return (shapes[0][0], _split(shapes[1][0], op.options["rank"]))


# For each direction, the recurrent weights. Their last size is that of the output.
_RECURRENT_WEIGHTS = {
    "RNN": (2,),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (2,),
    "BIDIRECTIONAL_SEQUENCE_RNN": (2, 6),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (8,),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (8, 25),
}


@_for(_RECURRENT_WEIGHTS)
def _recurrent(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    units = [shapes[position][-1] for position in _RECURRENT_WEIGHTS[op.kind]]
    units = [_sum(units)] if op.options.get("merge_outputs") else units
    return [(*shapes[0][:-1], count) for count in units]


@_for("LSTM")
def _lstm(op: Op, shapes: Sequence[Shape]) -> list[Shape]:
    batch = shapes[0][0]
    if not op.options["kernel_type"]:
        return [(batch, shapes[8][-1])]
    _, output, (gates, depth), _, state = shapes  # the basic kernel also gives its scratch
    return [output, state, (batch, depth), (batch, gates)]
