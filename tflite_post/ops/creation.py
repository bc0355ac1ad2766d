"""Ops that make a new tensor: from a shape, from indexes, by a look-up or at random."""

from tflite_post.ir import Op, Shape
from tflite_post.ops.opdef import Shapes, Trait, define
from tflite_post.ops.operands import ints, sizes
from tflite_post.ops.shapes import insert_axis, size_from, sized_by


def _broadcast_args(op: Op, shapes: Shapes) -> Shape:
    (left,), (right,) = shapes
    return (-1 if -1 in (left, right) else max(left, right),)


def _range(op: Op, shapes: Shapes) -> Shape:
    bounds = [known[0] for known in map(ints, op.inputs) if known]
    return (len(range(*bounds)) if len(bounds) == 3 else -1,)


def _one_hot(op: Op, shapes: Shapes) -> Shape:
    return insert_axis(shapes[0], op.options["axis"], size_from(op, 1))


def _rfft(op: Op, shapes: Shapes) -> Shape:
    rows, columns = sizes(op.input(1)) or (-1, -1)
    return (*shapes[0][:-2], rows, -1 if columns == -1 else columns // 2 + 1)


# fmt: off
define("SHAPE", "1@1.10", Trait.COPY, options="ShapeOptions",
       shape=lambda op, shapes: (len(shapes[0]),), micro="out_int32")
define("RANK", "1@1.14", shape=lambda op, shapes: ())
define("BROADCAST_ARGS", "1@2.7", shape=_broadcast_args, micro="int32 int64")
define("RANGE", "2:int64@2.14 1@1.13", shape=_range)
define("FILL", "5:float8@2.23 4:float16@2.12 3:int8/int16@2.5 2:bool/string@2.3 1@1.13", Trait.COPY,
       data=1, shape=sized_by(0), micro="float32/int8/int32+!computed", late="uint8@2.15")
define("ONE_HOT", "1@1.11", options="OneHotOptions", shape=_one_hot)
define("SCATTER_ND", "1@2.1", shape=sized_by(2))
define("SPARSE_TO_DENSE", "3:int8/uint8@1.15 2:int64@1.14 1@1.9", options="SparseToDenseOptions",
       data=2, shape=sized_by(1))
define("MATRIX_DIAG", "1@1.14", shape=lambda op, shapes: (*shapes[0], shapes[0][-1]))
define("RFFT2D", "1@2.5", shape=_rfft)
define("RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", "1@2.8", Trait.RANDOM, options="RandomOptions",
       shape=sized_by(0))
define("MULTINOMIAL", "1@2.8", Trait.RANDOM, options="RandomOptions",
       shape=lambda op, shapes: (shapes[0][0], size_from(op, 1)))
define("EMBEDDING_LOOKUP", "4:w_int4/per_channel@2.18 5:w_int2@2.21 3:?@1.14 2:?@1.14 1@1.13",
       shape=lambda op, shapes: (shapes[0][0], *shapes[1][1:]), micro="w_float32/w_int8",
       late="w_int16@2.15")
define("EMBEDDING_LOOKUP_SPARSE", "1@1.5", options="EmbeddingLookupSparseOptions")
define("HASHTABLE_LOOKUP", "1@1.5")
define("LSH_PROJECTION", "1@1.5", options="LSHProjectionOptions")
define("SKIP_GRAM", "1@1.5", options="SkipGramOptions")
