"""Shapes and small values that we work out, against those that LiteRT gives."""

import numpy as np
import pytest

from tests import oracle
from tests.analysis.examples import isolated, noise, valid
from tests.nets import Net
from tflite_post.analysis.inference import analyze, infer
from tflite_post.format import read
from tflite_post.ir import DType, Op, Tensor, is_static
from tflite_post.ops.arithmetic import REARRANGING, rearrange
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.rewrite.build import as_tensor, options_for


def fits(shape, value):
    if shape is None or len(shape) != value.ndim:
        return shape is None
    return all(n in (-1, m) for n, m in zip(shape, value.shape, strict=True))


def values_of(built):
    fed = dict(zip(built.inputs, built.feeds, strict=True))
    return [fed.get(tensor, tensor.value) for tensor in built.op.operands]


def raw_op(net, kind, *operands, outputs=1, **options):
    """An op that nothing has checked. Tuples are the shapes of float inputs."""
    inputs = [net.input(shape=o) if isinstance(o, tuple) else as_tensor(o) for o in operands]
    results = [Tensor(DType.FLOAT32, None) for _ in range(outputs)]
    net.graph.add(op := Op(kind, inputs, results, options_for(kind, **options)))
    return op


def test_static_shapes_are_those_of_litert():
    for example, built, answer in valid():
        if not example.fed and built.op.kind not in ("WHERE", "UNIQUE"):
            expected = [value.shape for value in answer]
            found = [tensor.shape for tensor in built.op.outputs]
            assert found == expected or built.op.options.get("offset"), str(example)


def test_sizes_that_are_known_without_the_bounds_are_right():
    for example, built, answer in valid():
        if example.fed or built.op.kind in ("WHERE", "UNIQUE", "STRIDED_SLICE"):
            model = read(built.model)
            assert not analyze(model), str(example)
            shapes = [tensor.shape for tensor in model.graphs[0].outputs]
            assert all(map(fits, shapes, answer)), str(example)


def test_sizes_that_are_known_hold_at_every_size_of_a_dynamic_axis():
    claims, jobs = [], []
    for example, built, _ in valid():
        shape = example.row.shape
        if example.fed or example.dtype != example.row.types[0] or len(shape) > 4:
            continue
        model = read(built.model)
        graph = model.graphs[0]
        for axis, size in enumerate(shape):
            for tensor, original in zip(graph.inputs, built.inputs, strict=True):
                varies = original.shape == shape
                tensor.shape = (*shape[:axis], -1, *shape[axis + 1 :]) if varies else original.shape
            assert not analyze(model), (str(example), axis)
            for actual in (1, size, 2 * size):
                shapes = [[actual if n == -1 else n for n in t.shape] for t in graph.inputs]
                feeds = [noise(t, s, True) for t, s in zip(built.inputs, shapes, strict=True)]
                jobs.append((built.model, feeds))
                claims.append((example, axis, actual, [tensor.shape for tensor in graph.outputs]))
    answers = isolated(oracle.run, jobs)
    assert sum(map(bool, answers)) > len(jobs) / 2
    assert not [
        (str(example), axis, actual, shapes, answer[0].shape)
        for (example, axis, actual, shapes), answer in zip(claims, answers, strict=True)
        if answer and not all(map(fits, shapes, answer))
    ]


def test_rearranged_values_are_those_of_litert():
    done = set()
    for example, built, answer in valid():
        op = built.op
        if (
            op.kind in REARRANGING
            and all(is_static(t.shape) for t in op.outputs)
            and not example.fed
        ):
            for ours, theirs in zip(rearrange(op, values_of(built)) or (), answer, strict=False):
                np.testing.assert_array_equal(ours, theirs, str(example), strict=True)
                done.add(op.kind)
    assert done == REARRANGING


def test_random_strided_slices_match_litert():
    random, ops, jobs = np.random.default_rng(0), [], []
    for _ in range(3000):
        net = Net(shape=random.integers(1, 5, random.integers(1, 5)).tolist())
        count = random.integers(1, len(net.x.shape) + 2)
        begins, ends = random.integers(-6, 7, (2, count)).tolist()
        strides = random.choice([1, 1, 1, 2, 3, -1, -2], count).tolist()
        odds = {"begin": 0.4, "end": 0.4, "shrink_axis": 0.2, "new_axis": 0.15, "ellipsis": 0.1}
        masks = {
            f"{mask}_mask": sum(1 << bit for bit in range(count) if random.random() < odd)
            for mask, odd in odds.items()
        }
        op = raw_op(net, "STRIDED_SLICE", net.x, begins, ends, strides, **masks)
        if not infer(op) and is_static(op.out.shape):
            ops.append(op)
            jobs.append((net.bytes(op.out), [noise(net.x, net.x.shape)]))
    compared, wrong = 0, []
    for op, (_, feeds), answer in zip(ops, jobs, isolated(oracle.run, jobs), strict=True):
        if answer:
            ours = rearrange(op, feeds)
            compared += bool(ours and ours[0].size)
            if op.out.shape != answer[0].shape or (ours and not np.array_equal(ours[0], answer[0])):
                bounds = [tensor.value.tolist() for tensor in op.inputs[1:]]
                wrong.append((op.input(0).shape, bounds, op.options, op.out.shape, answer[0].shape))
    assert not wrong
    assert compared > 300


SIZES = {
    "shape": (lambda n, s: s, [None, 4, 6]),
    "rank": (lambda n, s: n.rank(n.x, like=s), 3),
    "strided slice": (lambda n, s: n.strided_slice(s, [-1], [0], [1], shrink_axis_mask=1), 6),
    "slice": (lambda n, s: n.slice(s, [1], [-1]), [4, 6]),
    "gather": (lambda n, s: n.gather(s, [2, 0]), [6, None]),
    "pack": (lambda n, s: n.pack(*n.unpack(s, outputs=3, num=3)[::-2], values_count=2), [6, None]),
    "concatenation": (lambda n, s: n.concatenation(s, [7]), [None, 4, 6, 7]),
    "sums": (lambda n, s: n.sub(n.add(n.mul(s, 3), s), n.neg(s)), [None, 20, 30]),
    "clamp": (lambda n, s: n.minimum(n.maximum(s, 5), [9, 9, 2]), [None, 5, 2]),
    "floor div": (lambda n, s: n.floor_div(s, [1, -3, 4]), [None, -2, 1]),
    "floor mod": (lambda n, s: n.floor_mod(s, [1, -3, 4]), [None, -2, 2]),
    "product": (lambda n, s: n.reduce_prod(n.slice(s, [1], [2]), [0, -1]), 24),
    "broadcast": (lambda n, s: n.broadcast_args(s, [2, 1, 4, 1]), [2, None, 4, 6]),
    "activation": (lambda n, s: n.add(s, -5, activation="relu"), None),
    "overflow": (lambda n, s: n.mul(s, [1, 2**30, 1]), [None, None, 6]),
    "large": (
        lambda n, s: n.concatenation(n.cast(s, "int64"), np.int64([2**62 + 1])),
        [None, 4, 6, None],
    ),
}


@pytest.mark.parametrize(("make", "expected"), SIZES.values(), ids=SIZES)
def test_known_entries_of_computed_sizes_are_those_of_litert(make, expected):
    net = Net(shape=(-1, 4, 6))
    out = make(net, net.shape(net.x, like=DType.INT32, out_type=DType.INT32.value))
    entries = np.array(np.nan if out.entries is None else out.entries)
    np.testing.assert_array_equal(entries, np.array(expected, float), strict=True)
    for batch in (1, 5):
        (value,) = oracle.run(net.bytes(out), [np.zeros((batch, 4, 6), np.float32)])
        assert (np.isnan(entries) | (entries == value)).all()


def test_a_slice_with_one_computed_bound_keeps_its_other_sizes():
    net = Net(shape=(-1, 4, 6))
    sizes = net.shape(net.x, like=DType.INT32, out_type=DType.INT32.value)
    strided = net.strided_slice(net.x, [0, 1, 2], sizes, [1, 1, 1], shrink_axis_mask=4)
    plain = net.slice(net.x, net.sub(sizes, [1, 3, 4]), [1, -1, -1])
    assert [strided.shape, plain.shape] == [(-1, 3), (1, 3, 4)]
    results = oracle.run(net.bytes(strided, plain), [np.zeros((5, 4, 6), np.float32)])
    assert [value.shape for value in results] == [(5, 3), (1, 3, 4)]


WINDOW = {"stride_h": 1, "stride_w": 1}
MALFORMED = [
    ("ADD", [(2, 3), (4,)], {}),
    ("ADD", [(2,), [1, 2]], {}),
    ("ADD", [(2,)], {}),
    ("PRELU", [(1, 3), (2, 3)], {}),
    ("RESHAPE", [(2, 3), [4, -1]], {}),
    ("RESHAPE", [(2, 3), [-1, -1]], {}),
    ("SQUEEZE", [(2, 3)], {"squeeze_dims": (0,)}),
    ("EXPAND_DIMS", [(2, 3), 3], {}),
    ("TRANSPOSE", [(2, 3), [1, 1]], {}),
    ("PAD", [(2, 3), [[0, 1]]], {}),
    ("PAD", [(2,), [[0, -1]]], {}),
    ("SLICE", [(3,), [2], [2]], {}),
    ("SLICE", [(3,), [4], [-1]], {}),
    ("SLICE", [(3, 2), [0], [1]], {}),
    ("STRIDED_SLICE", [(-1,), [0], [2], [0]], {}),
    ("STRIDED_SLICE", [(3,), [3], [4], [1]], {"shrink_axis_mask": 1}),
    ("CONCATENATION", [(2, 3), (2, 4)], {}),
    ("PACK", [(2,), (2,)], {"values_count": 3}),
    ("UNPACK", [(3,)], {"outputs": 2, "num": 2}),
    ("SPLIT", [0, (3,)], {"outputs": 2, "num_splits": 2}),
    ("SPLIT_V", [(4,), [1, 2], 0], {"outputs": 2, "num_splits": 2}),
    ("SPLIT_V", [(4,), [5, -1], 0], {"outputs": 2, "num_splits": 2}),
    ("BROADCAST_TO", [(3,), [2, 1]], {}),
    ("MEAN", [(2, 3), [2]], {}),
    ("FULLY_CONNECTED", [(2, 3), (5, 4)], {}),
    ("FULLY_CONNECTED", [(2, 4), (5, 4), (4,)], {}),
    ("BATCH_MATMUL", [(2, 3), (2, 3)], {}),
    ("CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 2), (2,)], WINDOW),
    ("CONV_2D", [(1, 4, 4, 2), (2, 1, 1, 2), (2,)], {}),
    ("SPACE_TO_DEPTH", [(1, 3, 4, 1)], {"block_size": 2}),
]


@pytest.mark.parametrize(("kind", "operands", "options"), MALFORMED)
def test_a_malformed_op_is_opaque(kind, operands, options):
    op = raw_op(Net(), kind, *operands, **options)
    assert infer(op)
    assert op.is_opaque
    assert op.out.shape is None


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda n: n.conv(n.x, 5), 4 * 4 * 5 * (3 * 3 * 4)),
        (lambda n: n.conv(n.x, 6, groups=2), 4 * 4 * 6 * (3 * 3 * 2)),
        (lambda n: n.depthwise(n.x, multiplier=2), 6 * 6 * 8 * (3 * 3)),
        (lambda n: n.deconv(n.x, 5), 6 * 6 * 4 * (3 * 3 * 5)),
        (lambda n: n.fc(n.x, 5), 6 * 6 * 5 * 4),
        (lambda n: n.batch_matmul(n.x, n.x, adj_x=True), 6 * 4 * 4 * 6),
        (lambda n: n.relu(n.x), 0),
    ],
)
def test_multiply_accumulates(make, expected):
    assert multiply_accumulates(make(Net()).producer) == expected
