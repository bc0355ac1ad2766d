"""Ops that can compute some rows of their result from some rows of their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tflite_post.ir import DType, Op, Padding, Tensor, is_static
from tflite_post.ops import kinds
from tflite_post.ops.operands import ints, same_padding
from tflite_post.rewrite import emit, redo
from tflite_post.targets.micro.kernels import is_uneven, reads_decoded_weights
from tflite_post.views import Convolution, Pad, Reduction, Slice

ROW_AXIS = 1
_SLICEABLE = (DType.FLOAT32, DType.INT8, DType.INT16)  # on TFLite Micro
_VECTOR = 16  # elements; a float kernel may round what is left of a vector differently


class Rows(NamedTuple):
    start: int
    stop: int

    @property
    def height(self) -> int:
        return self.stop - self.start

    def hull(self, other: Rows | None) -> Rows:
        """The least run of rows that holds both."""
        return Rows(min(self.start, other.start), max(self.stop, other.stop)) if other else self


def height_of(tensor: Tensor) -> int:
    return tensor.dims[ROW_AXIS]


class Layer:
    """An op whose every row depends on the same row of `sources`. Other inputs are read whole."""

    def __init__(self, op: Op, sources: Sequence[Tensor]) -> None:
        self.op, self.sources = op, list(dict.fromkeys(sources))
        self.height = height_of(sources[0])

    def needs(self, rows: Rows) -> Rows:
        """The rows of the sources to compute `rows` from."""
        return rows

    def gives(self, rows: Rows) -> Rows:
        """The rows that the op makes of what it `needs`. Any beyond `rows` may be wrong."""
        return rows

    @property
    def pads(self) -> bool:
        """Whether a strip takes a padded copy of its input."""
        return False

    def build(self, parts: Sequence[Tensor], rows: Rows) -> Tensor:
        """The first result of a new op on the `needs` of each source."""
        new: dict[Tensor | None, Tensor] = dict(zip(self.sources, parts, strict=True))
        return redo(self.op, {at: new[t] for at, t in enumerate(self.op.inputs) if t in new})


class _Window(Layer):
    """A convolution or a pool."""

    def __init__(self, op: Op, spans: Sequence[int]) -> None:
        super().__init__(op, [op.input(0)])
        self.span, self.stride = spans[0], op.options["stride_h"]
        is_same = op.options["padding"] == Padding.SAME
        self.top = same_padding(self.height, self.span, self.stride)[0] * is_same
        sides = same_padding(op.input(0).dims[2], spans[1], op.options["stride_w"])
        self.sides = sides if is_same else (0, 0)
        # With a stride, a few spare rows cost less than a padded copy. A pool has no choice.
        self.stays_same = is_same and (self.stride > 1 or op.kind in kinds.POOLS)

    @property
    def pads(self) -> bool:
        return not self.stays_same and any(self.sides)

    def _reach(self, rows: Rows) -> Rows:
        """What the windows cover, padding included."""
        start = rows.start * self.stride - self.top
        return Rows(start, start + (rows.height - 1) * self.stride + self.span)

    def needs(self, rows: Rows) -> Rows:
        reach = self._reach(rows)
        least = Rows(max(reach.start, 0), min(reach.stop, self.height))
        if not self.stays_same:
            return least
        wider = (
            Rows(max(least.start - above, 0), min(least.stop + spare - above, self.height))
            for spare in range(2 * self.stride + self.span)
            for above in range(spare + 1)
        )
        for taken in wider:
            if (given := self._under_same(taken)) and given.hull(rows) == given:
                return taken
        return Rows(0, self.height)

    def _under_same(self, taken: Rows) -> Rows | None:
        """The rows that SAME gives on these, if its windows fall where they did on the whole."""
        top, bottom = same_padding(taken.height, self.span, self.stride)
        is_new_conv = taken.height < self.height and self.op.kind not in kinds.POOLS
        if is_new_conv and self.op.out.is_quantized and is_uneven(top, bottom):
            return None
        start, offset = divmod(taken.start - top + self.top, self.stride)
        return None if offset else Rows(start, start + -(-taken.height // self.stride))

    def gives(self, rows: Rows) -> Rows:
        return (self._under_same(self.needs(rows)) if self.stays_same else None) or rows

    def build(self, parts: Sequence[Tensor], rows: Rows) -> Tensor:
        x, reach = parts[0], self._reach(rows)
        if self.stays_same:
            return redo(self.op, {0: x})
        above, below = max(-reach.start, 0), max(reach.stop - self.height, 0)
        amounts = [(0, 0), (above, below), self.sides, (0, 0)]
        padded = emit("PAD", x, amounts) if any(map(any, amounts)) else x
        return redo(self.op, {0: padded}, padding=Padding.VALID.value)


class _Padded(Layer):
    def __init__(self, pad: Pad) -> None:
        super().__init__(pad.op, [pad.x])
        self.amounts, self.top = pad.amounts, pad.amounts[ROW_AXIS][0]

    def needs(self, rows: Rows) -> Rows:
        start = min(max(rows.start - self.top, 0), self.height - 1)
        return Rows(start, min(max(rows.stop - self.top, 1), self.height))

    def _added(self, rows: Rows) -> list[int]:
        return [max(self.top - rows.start, 0), max(rows.stop - self.top - self.height, 0)]

    def gives(self, rows: Rows) -> Rows:
        taken, (above, below) = self.needs(rows), self._added(rows)
        return Rows(taken.start + self.top - above, taken.stop + self.top + below)

    def build(self, parts: Sequence[Tensor], rows: Rows) -> Tensor:
        amounts = [[*pair] for pair in self.amounts]
        amounts[ROW_AXIS] = self._added(rows)
        return redo(self.op, {0: parts[0], 1: amounts})


class _Upsampled(Layer):
    """Each row becomes several, which may also depend on a `reach` of rows around them."""

    def __init__(self, op: Op, reach: tuple[int, int] = (0, 0)) -> None:
        super().__init__(op, [op.input(kinds.data_position(op.kind))])
        self.factor = height_of(op.out) // self.height
        self.above, self.below = reach  # in rows of the result

    def needs(self, rows: Rows) -> Rows:
        start, stop = rows.start - self.above, rows.stop + self.below
        rows = Rows(max(start // self.factor, 0), min(-(-stop // self.factor), self.height))
        if self.op.kind != "TRANSPOSE_CONV" or not rows.height % 2:
            return rows
        # LiteRT's GPU accelerator gets an odd number of rows wrong.
        is_last = rows.stop == self.height
        return Rows(max(rows.start - is_last, 0), rows.stop + (not is_last))

    def gives(self, rows: Rows) -> Rows:
        return Rows(*(end * self.factor for end in self.needs(rows)))

    def build(self, parts: Sequence[Tensor], rows: Rows) -> Tensor:
        op, height = self.op, self.gives(rows).height
        if op.kind == "TRANSPOSE_CONV":
            shape = [*(ints(op.input(0)) or ())]
            shape[ROW_AXIS] = height
            return redo(op, {0: shape, 2: parts[0]})
        size = {1: [height, op.out.dims[2]]} if op.kind in kinds.RESIZES else {}
        return redo(op, {0: parts[0], **size})


class _Narrowed(Layer):
    """A slice of the columns or the channels."""

    def __init__(self, piece: Slice) -> None:
        super().__init__(piece.op, [piece.x])
        self.cells = [piece.cells(axis) or range(0) for axis in (2, 3)]

    def build(self, parts: Sequence[Tensor], rows: Rows) -> Tensor:
        begins = [0, 0, *(cells.start for cells in self.cells)]
        return emit("SLICE", parts[0], begins, [-1, -1, *map(len, self.cells)])


def as_layer(op: Op) -> Layer | None:
    """None for an op that has to see all rows, or whose results could change in a strip."""
    if op.is_opaque or not op.outputs or not all(map(_is_image, op.outputs)):
        return None
    if reads_decoded_weights(op):
        return None
    layer = _row_by_row(op) or _across_rows(op) or _upsampled(op)
    return layer if layer and all(map(_is_image, layer.sources)) else None


def _is_image(tensor: Tensor) -> bool:
    shape = tensor.shape
    if shape is None or len(shape) != 4 or 0 in shape or shape[ROW_AXIS] == 1:
        return False
    if not is_static(shape[1:]) or tensor.stored_shape[1:] != shape[1:]:
        return False  # LiteRT and TFLite Micro could disagree on its rows
    return tensor.dtype in _SLICEABLE and not (tensor.is_per_channel or tensor.is_variable)


def _row_by_row(op: Op) -> Layer | None:
    if op.kind in kinds.ELEMENTWISE:
        return _elementwise(op)
    if op.kind == "CONCATENATION" and op.options["axis"] % 4 > ROW_AXIS:
        return Layer(op, op.operands)
    if op.kind == "SPLIT" and (ints(op.input(0)) or [0])[0] % 4 > ROW_AXIS:
        return Layer(op, [op.input(1)])
    if reduction := Reduction.of(op):
        return _reduced(reduction)
    if piece := Slice.of(op):
        return _narrowed(piece)
    return None


def _elementwise(op: Op) -> Layer | None:
    _, _, width, depth = op.out.dims
    is_float = any(tensor.dtype.is_float for tensor in (*op.operands, op.out))
    if is_float and op.kind in kinds.PLACE_MATTERS and width * depth % _VECTOR:
        return None
    varying = [t for t in op.operands if t.dims[-3:-2] not in ((), (1,))]
    return Layer(op, varying) if varying and not any(t.is_constant for t in varying) else None


def _reduced(reduction: Reduction) -> Layer | None:
    op = reduction.op
    if not reduction.keeps_axes or min(reduction.axes, default=0) <= ROW_AXIS:
        return None
    is_exact = op.kind in ("REDUCE_MAX", "REDUCE_MIN") or op.out.is_quantized
    return Layer(op, [reduction.x]) if is_exact else None


def _narrowed(piece: Slice) -> Layer | None:
    if len(piece.before) != 4 or min(piece.cut_axes, default=0) <= ROW_AXIS:
        return None
    is_plain = all((cells := piece.cells(axis)) and cells.step == 1 for axis in (2, 3))
    return _Narrowed(piece) if is_plain else None


def _across_rows(op: Op) -> Layer | None:
    if not op.operands or not _is_image(op.input(0)):
        return None
    if op.kind in kinds.POOLS:
        return _Window(op, (op.options["filter_height"], op.options["filter_width"]))
    if op.kind == "CONV_2D" and op.out.dtype.is_float:
        return None  # LiteRT's order of summing depends on the size of the image
    if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        conv = Convolution.of(op)
        # A dynamic-range kernel takes its scale from all that it sees.
        return _Window(op, conv.spans) if conv and not conv.is_hybrid else None
    if (pad := Pad.of(op)) and (op.kind != "MIRROR_PAD" or pad.amounts[ROW_AXIS] == (0, 0)):
        return _Padded(pad)
    return None


def _upsampled(op: Op) -> Layer | None:
    x = op.optional_input(kinds.data_position(op.kind))
    if x is None or not _is_image(x):
        return None
    factor = height_of(op.out) / height_of(x)
    if op.kind == "DEPTH_TO_SPACE":
        return _Upsampled(op)
    if op.kind == "TRANSPOSE_CONV" and factor == op.options["stride_h"]:
        conv = Convolution.of(op)
        # As for CONV_2D, only integers are summed alike at every size.
        if not (conv and x.is_quantized and ints(op.input(0))):
            return None
        is_even = op.options["padding"] == Padding.SAME or conv.spans[0] <= factor
        top, bottom = same_padding(height_of(op.out), conv.spans[0], int(factor))
        return _Upsampled(op, (bottom, top)) if is_even else None
    # With other factors, the place from which a row is taken is rounded.
    if op.kind in kinds.RESIZES and factor in (1, 2, 4, 8) and not op.options["align_corners"]:
        blend = int(factor) * (op.kind == "RESIZE_BILINEAR")
        above = blend // 2 * op.options["half_pixel_centers"]
        return _Upsampled(op, (above, blend - above))
    return None
