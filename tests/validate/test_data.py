"""`--data`: the user's samples in place of noise."""

import numpy as np
import pytest

from tests.nets import Net
from tests.validate import models
from tflite_post import UsageError, compare
from tflite_post.format import read
from tflite_post.validate.inputs.samples import load_samples, samples_by_graph

ROWS = np.float32([[1, 2, 3, 0], [4, 3, 2, 1], [0, 1, 0, 0], [-9, 1, 2, 3]])


def unary(kind, dtype="float32"):
    return models.plain(lambda net, x: getattr(net, kind)(x), dtype, (1, 4))


def two_inputs():
    net = Net(shape=(1, 4))
    return net.bytes(net.gather(net.x, net.input("int32", (1,)), axis=1), signature=True)


@pytest.mark.parametrize(
    ("data", "runs"),
    [
        (ROWS, "4 times"),
        (ROWS[:, None], "4 times"),
        (ROWS[0], "once"),
        (ROWS[:1].astype(np.float64), "once"),
        (list(ROWS), "4 times"),
        ({"input0": ROWS}, "4 times"),
        ({"in0": ROWS, "labels": np.arange(4)}, "4 times"),
    ],
)
def test_forms_of_samples(data, runs):
    line = compare(unary("abs"), unary("abs"), data=data).checked[0]
    assert f"ran {runs} on the builtin kernels with your samples" in line


def test_files(tmp_path):
    indexes = [[0], [1], [2], [3]]
    np.save(tmp_path / "one.npy", ROWS)
    np.savez(tmp_path / "keyed.npz", in1=indexes, input0=ROWS)
    np.savez(tmp_path / "placed.npz", ROWS, indexes)
    for name in ("one.npy", "keyed.npz", "placed.npz"):
        model = unary("abs") if name == "one.npy" else two_inputs()
        assert "4 times" in compare(model, model, data=tmp_path / name).checked[0]


def test_the_samples_decide_and_give_top1_agreement():
    first, second = unary("abs"), unary("relu")
    assert compare(first, second, data=ROWS[:3]).verdict == "identical"
    assert not compare(first, second, data=ROWS)
    assert compare(first, second, data=ROWS, atol=10).top1_agreement == 0.75
    assert compare(first, first).top1_agreement is None


def test_floats_are_quantized_and_integers_taken_as_stored():
    first, second = unary("relu", "int8"), unary("relu6", "int8")
    assert compare(first, second, data=np.full(4, 7))
    assert not compare(first, second, data=np.full(4, 7.0))


@pytest.mark.parametrize("kind", [str, bytes, object])
def test_strings(kind):
    content = models.plain(lambda net, x: net.gather(x, [1]), "string", (2,))
    assert compare(content, content, data=np.array(["a", "bc"], kind)).verdict == "identical"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"in0": ROWS[:, :3], "in1": [0] * 4}, "has the shape"),
        ({"in0": ROWS, "typo": [0] * 4}, "but the inputs are 'input0', 'input1'"),
        ({}, "has no array"),
        ({"in0": ROWS, "in1": [0] * 3}, "the same number of samples"),
        ({"in0": ROWS[:0], "in1": []}, "at least one"),
        ({"in0": ROWS, "in1": [0.5] * 4}, "cannot hold"),
        ({"in0": ROWS, "in1": [1 << 40] * 4}, "cannot hold"),
        ({"in0": ROWS.astype(str), "in1": [0] * 4}, "cannot hold"),
        ({"in0": ROWS, "in1": [0, 1, 99, 2]}, "cannot run a sample"),
        ([[1, 2], [3]], "arrays of one shape"),
        ("absent.npz", "not a readable"),
        (__file__, "not a readable"),
    ],
)
def test_bad_samples_are_named(data, words):
    with pytest.raises(UsageError, match=words):
        compare(two_inputs(), two_inputs(), data=data)


def test_each_unnamed_array_is_a_sample_of_an_only_input(tmp_path):
    samples = np.arange(48, dtype=np.float32).reshape(12, 1, 4)
    samples[-1] *= -1  # only this one tells ABS from RELU
    np.savez(path := tmp_path / "samples.npz", *samples)
    (found,) = samples_by_graph(read(unary("abs")), load_samples(path)).values()
    assert np.array_equal([value for sample in found for value in sample.values()], samples)
    assert not compare(unary("abs"), unary("relu"), data=path)


@pytest.mark.parametrize(
    ("unnamed", "named", "first_unused"),
    [([ROWS[0], [1]] * 6, {}, "arr_2"), (ROWS, {"in0": ROWS[0], "in1": [1]}, "arr_0")],
)
def test_unnamed_arrays_are_never_left_out(tmp_path, unnamed, named, first_unused):
    np.savez(path := tmp_path / "samples.npz", *unnamed, **named)
    with pytest.raises(UsageError, match=f"that no input takes, from '{first_unused}' on"):
        compare(two_inputs(), two_inputs(), data=path)
