"""What can be computed before the model runs."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.nets import Net
from tests.rules.examples import INT32, Move, table
from tflite_post.ir import DType, Quant, Tensor

GRID = np.arange(6, dtype=np.float32).reshape(2, 3) - 2.5
MASK = np.array([[True, False, True]] * 2)
FLOAT = DType.FLOAT32
FOLDED = {
    "CEIL": lambda n: n.ceil(GRID),
    "CONCATENATION": lambda n: n.concatenation(GRID, -GRID, axis=-1),
    "EXPAND_DIMS": lambda n: n.expand_dims(GRID, -1),
    "GATHER": lambda n: n.gather(GRID, np.array([2, 0], np.int64), axis=1),
    "PAD": lambda n: n.pad(GRID, [[1, 0], [0, 2]]),
    "RANGE": lambda n: n.cast(n.range(1, 8, 3), "float32"),
    "RESHAPE": lambda n: n.reshape(GRID, [3, -1]),
    "SELECT": lambda n: n.select(MASK, GRID, -GRID),
    "SHAPE": lambda n: n.cast(shape_of(n, n.input()), "float32"),
    "CAST": lambda n: n.cast(n.cast(GRID, "int32"), "float32"),
    "CAST of bool": lambda n: n.cast(n.cast(MASK, "int32"), "float32"),
    "SLICE": lambda n: n.slice(GRID, [1, 1], [1, -1]),
    "PACK": lambda n: n.pack(GRID, -GRID, axis=1, values_count=2),
    "TILE": lambda n: n.tile(GRID, [2, 1]),
    "ONE_HOT": lambda n: n.one_hot([2, 0], 3, np.float32(5), np.float32(2), axis=-1, like=FLOAT),
    "UNIQUE": lambda n: unique(n, np.float32([3, 2, 3, 5])),
    "SQRT": lambda n: n.sqrt(n.abs(GRID)),
    "SPLIT": lambda n: n.sub(*n.split(0, GRID * GRID, outputs=2, num_splits=2)),
    "ARG_MAX": lambda n: n.cast(
        n.arg_max(np.abs(GRID).ravel() + 0, 0, like=INT32, output_type=2), "float32"
    ),
    "larger on the way": lambda n: n.sum(n.tile(GRID, [500, 1]), [0]),
}


def shape_of(n, x):
    return n.shape(x, like=INT32, out_type=2)


def unique(n, x):
    values, positions = n.unique(x, outputs=2)
    positions.dtype = INT32
    return n.sum(values, [0])


@pytest.mark.parametrize("name", FOLDED)
def test_an_op_on_constants_folds(name):
    example = Move(
        lambda n, x: n.squared_difference(x, FOLDED[name](n)), "SQUARED_DIFFERENCE", (1,)
    )
    example.assert_leaves_its_ops()


def size(n, x, axis):
    return n.strided_slice(shape_of(n, x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def reshaped(n, x, *sizes):
    return n.reshape(x, n.pack(*sizes, axis=0, values_count=len(sizes)))


def halves(n, *shape):
    return n.dequantize(Tensor.constant(n.normal(*shape).astype(np.float16)))


def per_channel(n):
    stored = n.random.integers(-99, 99, (4, 200), np.int8)
    return n.dequantize(Tensor.constant(stored, Quant.of(np.arange(1, 5) / 8)))


def used(build, expected, **options):
    return Move(lambda n, x: n.squared_difference(x, build(n)), expected, (1,), **options)


@table(
    known_entry=Move(
        lambda n, x: n.squared_difference(x, n.cast(size(n, x, 1), "float32")),
        "SQUARED_DIFFERENCE",
        (-1, 3),
    ),
    dynamic_entry=Move(
        lambda n, x: n.add(size(n, x, 0), size(n, x, 1)), "SHAPE STRIDED_SLICE ADD", (-1, 3)
    ),
    flatten=Move(
        lambda n, x: reshaped(n, x, size(n, x, 0), n.mul(size(n, x, 1), 4)), "RESHAPE", (-1, 3, 4)
    ),
    true=Move(lambda n, x: n.select(MASK | True, n.abs(x), n.sin(x)), "ABS", (2, 3)),
    false=Move(lambda n, x: n.select_v2(np.array(False), n.abs(x), n.sin(x)), "SIN", (2, 3)),
    mixed=Move(lambda n, x: n.select(MASK, x, n.sin(x)), "SIN SELECT", (2, 3)),
    gather_indices=Move(
        lambda n, x: n.gather(x, n.cast(n.arg_max(x, 0, like=INT32, output_type=2), "int64")),
        "ARG_MAX GATHER",
        (3, 4),
        devices=False,
    ),
    float16=used(lambda n: halves(n, 2), "DEQUANTIZE SQUARED_DIFFERENCE"),
    moved_float16=used(
        lambda n: n.reshape(n.transpose(halves(n, 20, 30), [1, 0]), [600]),
        "DEQUANTIZE SQUARED_DIFFERENCE",
    ),
    computed_float16=used(lambda n: n.sin(halves(n, 600)), "DEQUANTIZE SIN SQUARED_DIFFERENCE"),
    gathered_float16=used(
        lambda n: n.gather(halves(n, 2, 600), n.cast(np.float32([1]), "int32")),
        "DEQUANTIZE SQUARED_DIFFERENCE",
    ),
    tiled_float16=used(lambda n: n.tile(halves(n, 600), [3]), "DEQUANTIZE TILE SQUARED_DIFFERENCE"),
    per_channel=used(
        lambda n: n.transpose(per_channel(n), [1, 0]), "DEQUANTIZE TRANSPOSE SQUARED_DIFFERENCE"
    ),
)
def test_leaves(example):
    example.assert_leaves_its_ops()


def test_densify_stays():
    tf = pytest.importorskip("tensorflow")
    weights = np.zeros((3, 3, 4, 16), np.float32)
    weights[1, 1, 2] = 1
    function = tf.function(lambda x: tf.nn.conv2d(x, weights, 1, "VALID"))
    concrete = function.get_concrete_function(tf.TensorSpec((1, 6, 6, 4)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], function)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    assert oracle.op_names(tflite_post.optimize(converter.convert())) == ["DENSIFY", "CONV_2D"]


@table(
    growth=used(lambda n: n.tile(GRID, [500, 1]), "fold_constants: the file would grow by about"),
    overflow=used(
        lambda n: n.cast(n.cast(GRID * 100, "int8"), "float32"),
        "fold_constants: runtimes disagree on a float that does not fit the integer type",
    ),
    empty=Move(
        lambda n, x: n.slice(GRID, [0, 0], [0, 3]),
        "fold_constants: a file cannot hold an empty constant",
    ),
    dynamic=Move(
        lambda n, x: reshaped(n, x, size(n, x, 1), size(n, x, 0)),
        "fold_shape_operand: several sizes are dynamic; --batch or --input-shape allows it",
        (-1, -1),
    ),
    broadcast=Move(
        lambda n, x: n.abs(n.select_v2(MASK | True, x, GRID)),
        "fold_select: the chosen branch may be broadcast",
        (3,),
    ),
)
def test_declines(example):
    example.assert_gives_its_reason()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: n.gather(GRID, [7]), "the interpreter cannot compute it"),
        (lambda n: n.gather(halves(n, 2, 3), [7]), "the interpreter cannot compute it"),
        (lambda n: n.cast(GRID, "int4"), "its result is no plain array"),
    ],
)
def test_what_cannot_be_computed_stays(build, reason):
    net = Net()
    report = tflite_post.optimize(net.bytes(build(net)), no_validate=True, explain=True).report
    assert any(said.startswith(reason) for _, _, said in report.declined)
