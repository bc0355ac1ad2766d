"""Ops that reduce, scan, normalize or search along axes."""

from tflite_post.ir import Op, Shape
from tflite_post.ops.opdef import Axes, Shapes, Trait, define, family
from tflite_post.ops.operands import axis_of, ints
from tflite_post.ops.shapes import like_first, same_shape, size_from, unknown_sizes


def _reduce(op: Op, shapes: Shapes) -> Shape | None:
    x, axes = shapes[0], ints(op.input(1))
    keeps = op.options.get("keep_dims")
    if axes is None or not x:
        return unknown_sizes(x) if keeps or not x else None
    reduced = {axis_of(axis, len(x)) for axis in axes}
    return tuple(1 if a in reduced else n for a, n in enumerate(x) if keeps or a not in reduced)


def _cumsum(op: Op, shapes: Shapes) -> Shape:
    for axis in ints(op.input(1)) or ():
        axis_of(axis, len(shapes[0]))
    return shapes[0]


def _top_k(op: Op, shapes: Shapes) -> list[Shape]:
    return [(*shapes[0][:-1], size_from(op, 1))] * 2


def _segments(op: Op, shapes: Shapes) -> Shape:
    ids = ints(op.input(1))
    return (ids[-1] + 1 if ids else -1, *shapes[0][1:])


def _unsorted_segments(op: Op, shapes: Shapes) -> Shape:
    return (size_from(op, 2), *shapes[0][len(shapes[1]) :])


def _suppression(op: Op, shapes: Shapes) -> list[Shape]:
    """The lists are padded to the maximum output size. The last output is their valid length."""
    return [*[(size_from(op, 2),)] * (len(op.outputs) - 1), ()]


# fmt: off
reduction = family(Trait.REDUCTION, options="ReducerOptions", shape=_reduce, axes=Axes(naming=[1]))
reduction("MEAN", "3:int16@2.4 2:int8@1.14 1@1.6", micro="float32 int8 int16",
          late="int8+requantizes+keep_dims+rank4+!rank5@2.2")
# Old releases did not saturate a quantized sum.
reduction("SUM", "2:int8@1.15 1@1.10", micro="float32 int8 int16",
          late="int16@2.15 quantized@2.13 quantized+!requantizes@2.14")
reduction("REDUCE_ALL", "1@2.6", micro="bool")
reduction("REDUCE_ANY", "1@1.11")
reduction("REDUCE_MAX REDUCE_MIN", "3:int16@2.5 2:int8@1.14 1@1.11", Trait.RAW,
          micro="float32 int8")
reduction("REDUCE_PROD", "2:int8/int16@2.7 1@1.11")

normalization = family(shape=same_shape, axes=Axes(needs_last=True))
normalization("SOFTMAX", "4:float16@2.23 3:int16@2.3 2:int8@1.14 1@1.5", options="SoftmaxOptions",
              micro="float32 int8 int16", late="rank5@2.3 rank5+int16@2.15")
normalization("LOG_SOFTMAX", "2:int8@1.14 1@1.14", micro="float32 int8")
normalization("L2_NORMALIZATION", "2:int8@1.14 1@1.5", options="L2NormOptions",
              micro="float32 int8")

define("LOCAL_RESPONSE_NORMALIZATION", "1@1.5", options="LocalResponseNormalizationOptions",
       shape=like_first)
define("ARG_MAX", "3:bool@2.9 2:int8@1.14 1@1.9", options="ArgMaxOptions", shape=_reduce,
       axes=Axes(naming=[1]), micro="float32/int8+w_int32+out_int32")
define("ARG_MIN", "3:bool@2.9 2:int8@1.14 1@1.9", options="ArgMinOptions", shape=_reduce,
       axes=Axes(naming=[1]), micro="float32/int8+w_int32+out_int32")
define("CUMSUM", "1@2.4", options="CumsumOptions", shape=_cumsum, axes=Axes(naming=[1]),
       micro="float32")
define("TOPK_V2", "3:int16/w_int16@2.13 2:int8@1.14 1@1.7", shape=_top_k)
define("SEGMENT_SUM", "1@2.2", shape=_segments)
define("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM", "1@2.10",
       shape=_unsorted_segments, late="w_matrix@2.11")
define("UNSORTED_SEGMENT_MIN", "1@2.11", shape=_unsorted_segments)
define("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "1@2.1", shape=_suppression)
define("UNIQUE", "1@1.14", options="UniqueOptions", shape=lambda op, shapes: [(-1,), shapes[0]])
define("WHERE", "2:!bool@2.8 1@1.14", shape=lambda op, shapes: (-1, len(shapes[0])))
define("REDUCE_WINDOW", "1@2.15", options="ReduceWindowOptions")
