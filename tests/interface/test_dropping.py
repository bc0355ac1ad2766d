"""A caller who does just what the report says gets the old results."""

import json
import re

import numpy as np
import pytest

from tests import oracle
from tests.interface.interfaces import edited, ends, keys, notes, refusal
from tests.nets import Net
from tflite_post.ir import DType

INPUT, OUTPUT = {"drop_input_transpose": True}, {"drop_output_transpose": True}
PREPROCESSING = {"drop_preprocessing": True}


def quantized(x, scale, zero_point, dtype):
    limits = np.iinfo(dtype)
    return np.clip(np.round(x / scale) + zero_point, limits.min, limits.max).astype(dtype)


def constant(values, shape):
    return np.reshape(values, shape or np.shape(values))


def for_input(x, details):
    scale, zero_point = details["quantization"]
    return quantized(x, scale, zero_point, details["dtype"]) if scale else x


def obey(words, x, details):
    number, shaped = r"([-\d.e]+)", r"(\[.*?\]|[-\d.e]+)(?: \(shaped (.*)\))?"
    actions = {
        r"transpose by (.*)": x.transpose,
        r"reshape to (.*)": x.reshape,
        f"add {shaped}": lambda *given: x + constant(*given),
        f"multiply by {shaped}": lambda *given: x * constant(*given),
        "cast to float32": lambda: x.astype(np.float32),
        f"dequantize with scale {number} and zero point {number}": (
            lambda scale, zero_point: scale * (x.astype(float) - zero_point)
        ),
        "quantize, if the input has a scale and zero point": lambda: for_input(x, details),
        r"one-hot encode to depth (\d+) along axis -1, with 1 and 0": (
            lambda depth: x[..., None] == np.arange(depth)
        ),
        "number the distinct values from 0, in order of first occurrence": (
            lambda: np.array([list(dict.fromkeys(x)).index(value) for value in x])
        ),
    }
    for pattern, action in actions.items():
        if found := re.fullmatch(pattern, words):
            return action(*(text and json.loads(text) for text in found.groups()))
    pytest.fail(f"no caller can {words}")


def as_told(result, side, x):
    (details,) = oracle.interpreter(result).get_input_details()
    for note in result.report.notes:
        if found := re.fullmatch(f"For the {side} '.*', the caller must now (.*)\\.", note):
            for words in found[1].split("; then "):
                x = obey(words, x, details)
    return x


def assert_old_results(original, result, x, tolerance=1e-5):
    (details,) = oracle.interpreter(result).get_input_details()
    (y,) = oracle.run(result, [as_told(result, "input", x).astype(details["dtype"])])
    (expected,) = oracle.run(original, [x])
    np.testing.assert_allclose(as_told(result, "old output", y), expected, 0, tolerance)


def nchw(is_int8=False, batch=1, normalizes=False, pads=False):
    net = Net(shape=(batch, 3, 5, 6))
    x = net.quantize(net.x) if is_int8 else net.x
    if normalizes:
        x = net.mul(net.sub(x, np.reshape([1.0, 2, 3], (3, 1, 1))), 0.5)
    if pads:
        x = net.pad(x, [[0, 0], [0, 0], [1, 0], [2, 3]])
    y = net.transpose(net.conv(net.transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2])
    return net.bytes(net.dequantize(y) if is_int8 else y, signature=True)


@pytest.mark.parametrize("is_int8", [False, True])
@pytest.mark.parametrize("between", [{}, {"batch": -1, "normalizes": True, "pads": True}])
def test_transposes_go_whatever_lies_between_them_and_the_edge(is_int8, between):
    original = nchw(is_int8, **between)
    result = edited(original, **INPUT, **OUTPUT)
    assert "TRANSPOSE" not in oracle.op_names(result)
    assert keys(result) == keys(original)
    assert_old_results(original, result, *oracle.random_inputs(original))


def test_a_shape_is_given_in_the_old_layout():
    assert "layout of the given file" in refusal(nchw(True, -1), **INPUT, input_shape="2,8,9,3")
    result = edited(nchw(True, -1), **INPUT, **OUTPUT, input_shape="2,3,8,9", strip_io=True)
    assert oracle.op_names(result) == ["CONV_2D"]
    assert ends(result, "shape_signature") == ([[2, 8, 9, 3]], [[2, 6, 7, 4]])


def test_normalization_and_transposes_go_together():
    original = nchw(normalizes=True)
    result = edited(original, **INPUT, **OUTPUT, **PREPROCESSING)
    assert oracle.op_names(result) == ["CONV_2D"]
    assert_old_results(original, result, *oracle.random_inputs(original))


def test_normalization_goes_where_a_pad_parts_it_from_the_transpose():
    original = nchw(normalizes=True, pads=True)
    result = edited(original, **INPUT, **PREPROCESSING)
    assert oracle.op_names(result) == ["PAD", "CONV_2D", "TRANSPOSE"]
    assert_old_results(original, result, *oracle.random_inputs(original))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_transpose_amid_the_preprocessing_goes_with_it(dtype):
    net = Net(dtype, (1, 3, 5, 6))
    x = net.transpose(net.mul(net.x, -1), [0, 2, 3, 1])
    original = net.bytes(net.abs(net.mul(x, [1, -1, 1])), signature=True)
    result = edited(original, **INPUT, **PREPROCESSING)
    assert oracle.op_names(result) == ["ABS"]
    assert_old_results(original, result, *oracle.random_inputs(original))


def test_the_transpose_goes_at_the_input_of_the_cut_model():
    original = nchw(normalizes=True, pads=True)
    result = edited(original, **INPUT, inputs="mul1")
    assert oracle.op_names(result) == ["PAD", "CONV_2D", "TRANSPOSE"]
    assert "'mul1', the caller must now transpose by [0, 2, 3, 1]" in notes(result)


def test_all_transposes_at_an_end_go_as_one():
    net = Net(shape=(1, 3, 5, 6))
    x = net.transpose(net.abs(net.transpose(net.x, [0, 1, 3, 2])), [0, 2, 3, 1])
    y = net.transpose(net.abs(net.transpose(net.conv(x), [0, 3, 1, 2])), [0, 1, 3, 2])
    original = net.bytes(y, signature=True)
    result = edited(original, **INPUT, **OUTPUT)
    assert oracle.op_names(result) == ["ABS", "CONV_2D", "ABS"]
    assert_old_results(original, result, *oracle.random_inputs(original))


def test_a_gray_image_has_a_reshape_for_its_transpose():
    net = Net(shape=(1, 1, 5, 6))
    y = net.conv(net.reshape(net.x, [1, 5, 6, 1]), channels=1)
    original = net.bytes(net.reshape(y, [1, 1, 3, 4]), signature=True)
    result = edited(original, **INPUT, **OUTPUT)
    assert ends(result, "shape") == ([[1, 5, 6, 1]], [[1, 3, 4, 1]])
    assert_old_results(original, result, *oracle.random_inputs(original))


def test_a_reshape_that_mixes_axes_is_no_transpose():
    net = Net(shape=(1, 1, 5, 6))
    assert "found no" in refusal(net.bytes(net.abs(net.reshape(net.x, [1, 6, 5, 1]))), **INPUT)


def test_a_pinned_batch_is_stored_beside_dynamic_sizes():
    net = Net(shape=(-1, 3, -1, -1))
    y = net.conv(net.transpose(net.x, [0, 2, 3, 1]), kernel=1)
    result = edited(net.bytes(net.transpose(y, [0, 3, 1, 2])), **INPUT, **OUTPUT, batch=2)
    assert ends(result, "shape") == ([[2, 1, 1, 3]], [[2, 1, 1, 4]])


def one_hot(net):
    on, off = np.float32(1), np.float32(0)
    return net.one_hot(net.x, 400, on, off, axis=-1, like=DType.FLOAT32)


def unique(net):
    _, numbers = net.unique(net.x, outputs=2, idx_out_type=DType.INT32.value)
    return net.cast(numbers, "float32")


LEADING = {
    "pixels": (
        ("uint8", (-1, 12), None),
        lambda net: net.reshape(net.div(net.cast(net.x, "float32"), 255), [-1, 4, 3]),
    ),
    "per channel": (("float32", (1, 2, 3)), lambda net: net.sub([1, 2, 3], net.neg(net.x))),
    "dequantized": (("uint8", (1, 8)), lambda net: net.mul(net.dequantize(net.x), 0.25)),
    "int8": (("int8", (1, 8)), lambda net: net.mul(net.x, -1)),
    "int8 reshape": (("int8", (1, 8)), lambda net: net.reshape(net.x, [2, 4])),
    "quantized": (("float32", (1, 8)), lambda net: net.mul(net.quantize(net.x), -1)),
    "one-hot": (("int32", (6,)), one_hot),
    "unique": (("int32", (200,)), unique),
}


@pytest.mark.parametrize("name", LEADING)
def test_preprocessing_goes(name):
    given, build = LEADING[name]
    net = Net(*given)
    original = net.bytes(net.abs(build(net)), signature=True)
    result = edited(original, **PREPROCESSING)
    assert set(oracle.op_names(result)) <= {"ABS"}
    assert keys(result) == keys(original)
    assert_old_results(original, result, *oracle.random_inputs(original))


@pytest.mark.parametrize("option", [INPUT, OUTPUT, PREPROCESSING])
def test_the_same_edit_again_finds_nothing(option):
    assert "found no" in refusal(edited(nchw(normalizes=True), **option), **option)


@pytest.mark.parametrize("option", [INPUT, PREPROCESSING])
def test_an_input_with_another_reader_stays(option):
    net = Net()
    y = net.conv(net.transpose(net.neg(net.x), [0, 2, 1, 3]))
    assert "found no" in refusal(net.bytes(y, net.abs(net.x)), **option)


def test_a_transpose_behind_a_broadcast_is_not_the_callers():
    net = Net(shape=())
    original = net.bytes(net.relu(net.transpose(net.add(net.x, net.normal(2, 3)), [1, 0])))
    assert "found no input" in refusal(original, **INPUT)
