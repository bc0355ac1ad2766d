"""Each input that once went wrong now gives the right result."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.devices import CortexM, stored_inputs, trial
from tests.devices.promises import assert_no_worse
from tests.devices.test_cortex_m import uneven_convolutions
from tests.test_never_worse import arena
from tflite_post.analysis.inference import analyze
from tflite_post.format import read
from tflite_post.passes.memory.candidates import estimate


@pytest.fixture
def fault(samples):
    return lambda name, suffix="tflite": samples / f"cases/faults/{name}.{suffix}"


ON_GPU = """flatten_dense slices slices_summed matmul_flags l2_normalization prelu_nchw broadcast
    transpose_conv_relu empty_constant"""


@pytest.mark.parametrize("target", ["portable", "litert"])
@pytest.mark.parametrize("name", ON_GPU.split())
def test_as_good_on_the_gpu(fault, gpu, classic_gpu, name, target):
    path = fault(f"gpu_{name}")
    result = tflite_post.optimize(path, target=target)
    assert assert_no_worse(gpu, path.read_bytes(), result)
    assert_no_worse(classic_gpu, path.read_bytes(), result)
    ops = list(read(bytes(result)).ops())
    assert not any(op.options.get("adj_x") or op.options.get("adj_y") for op in ops)
    if name == "broadcast":
        assert {len(t.shape) for t in ops[-1].operands} == {3}


def test_inspect_does_not_advise_a_fused_transposed_convolution(fault):
    advice = tflite_post.inspect(fault("gpu_transpose_conv_relu")).advice
    assert not any("--target litert" in line for line in advice)


@pytest.mark.parametrize("name", ["transpose_conv_relu", "fc_reshape", "transpose_rank5"])
def test_right_with_cmsis_nn(fault, cortex_m, name):
    original = fault(f"cmsis_{name}").read_bytes()
    inputs, result = oracle.random_inputs(original), tflite_post.optimize(original, target="micro")
    assert trial(cortex_m, result, inputs, oracle.run(original, inputs)).error <= 1 / 256


def test_an_int16_transposed_convolution_is_refused_or_lowered(fault, samples):
    original = fault("micro_int16_deconv").read_bytes()
    with pytest.raises(tflite_post.RequestError, match=r"int32 bias.*--lossy"):
        tflite_post.optimize(original, target="micro")
    result = tflite_post.optimize(original, target="micro", lossy=True)
    assert trial(CortexM(samples, "m55"), result, stored_inputs(original)).error < 1e-4


@pytest.mark.parametrize("target", ["portable", "micro"])
@pytest.mark.parametrize("name", ["pad", "strip"])
def test_no_uneven_padding(fault, name, target):
    result = tflite_post.optimize(fault(f"esp_uneven_{name}"), target=target, min_arena=True)
    assert not uneven_convolutions(result)


@pytest.mark.parametrize("min_arena", [False, True])
def test_decode_is_accepted(fault, min_arena):
    result = tflite_post.optimize(fault("micro_decode"), target="micro", min_arena=min_arena)
    decode, reader, *_ = read(bytes(result)).ops()
    assert [*decode.out.readers] == [reader]


@pytest.mark.parametrize("target", ["portable", "litert", "micro"])
@pytest.mark.parametrize("name", ["grows", "matmul_flags"])
def test_the_arena_does_not_grow(fault, name, target):
    path = fault(f"arena_{name}")
    assert arena(tflite_post.optimize(path, target=target)) <= arena(path)


def test_the_estimate_of_a_matrix_product_is_not_under_the_truth(fault):
    analyze(model := read(fault("arena_matmul").read_bytes()))
    assert estimate(model) >= arena(fault("arena_matmul"))


@pytest.mark.parametrize(("name", "size"), [("shape", 16), ("pad", 9)])
def test_another_size(fault, name, size):
    original = fault(f"resize_{name}").read_bytes()
    inputs = oracle.random_inputs(original, shapes=[(1, size, size, 3)])
    oracle.assert_same_outputs(original, tflite_post.optimize(original), "exact", inputs)


def test_a_style_transfer_takes_another_size(samples):
    original = (samples / "models/style_transfer_quantized_dynamic.tflite").read_bytes()
    shapes = [value.shape for value in stored_inputs(original)]
    shapes = [(1, 48, 64, 3) if shape[-1] == 3 else shape for shape in shapes]
    result = tflite_post.optimize(original, validate=False)
    assert oracle.run(result, oracle.random_inputs(original, shapes=shapes))[0].shape[1:3] == (
        48,
        64,
    )


@pytest.mark.parametrize(
    "name", ["normalization_fold", "cast_truncation", "nan_sqrt_guard", "signed_zero"]
)
def test_the_same_numbers_on_its_data(fault, name):
    original = fault(name).read_bytes()
    data = fault(name, "npz" if name == "signed_zero" else "npy")
    loaded = np.load(data)
    inputs = list(loaded.values()) if name == "signed_zero" else [loaded]
    inputs = [value.reshape(-1, value.shape[-1]) for value in inputs]
    result = tflite_post.optimize(original, data=data)
    for ours, theirs in zip(oracle.run(original, inputs), oracle.run(result, inputs), strict=True):
        np.testing.assert_allclose(theirs, ours, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["nan_iou", "nan_rsqrt"])
def test_zeros_give_what_they_gave(fault, name):
    original = fault(name).read_bytes()
    inputs = [np.zeros_like(value) for value in stored_inputs(original)]
    result = tflite_post.optimize(original, target="litert")
    oracle.assert_same_outputs(original, result, "exact", inputs)


def test_weights_do_not_vanish_in_float16(fault):
    assert "MUL" in oracle.op_names(tflite_post.optimize(fault("fp16_underflow"), batch=1))


@pytest.mark.parametrize("name", ["unrelated", "embedding"])
def test_different_models_differ(fault, name):
    assert not tflite_post.compare(fault(f"compare_{name}_a"), fault(f"compare_{name}_b"))


def test_hand_landmarks_need_no_more_arena(samples):
    path = samples / "models/hand_landmark_3d.tflite"
    assert arena(tflite_post.optimize(path, validate=False)) <= arena(path)
