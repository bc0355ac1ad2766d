"""`compare` catches faults in the middle of public models, and raises no false alarm there."""

import pytest

import tflite_post
from tests.validate import faults
from tflite_post.runtime import sandbox

MODELS = [
    "pretrainedResnet",  # float
    "model_magic_wand",  # with channels that loud noise leaves dead
    "kws_ref_model",  # int8
    "hps_model_2022_01_05_89ops",  # dynamic, with a stale signature
    "mobilenet_v1_0.25_128_quant",  # uint8
    "person_detect",  # which LiteRT refuses
    "trained_lstm_int8",  # variable tensors
    "vad",
    "toy_model_with_kv_cache_multi_signature",
    "face_detection_short_range",  # float16 weights
    "selfie_segmentation",  # MediaPipe's ops
    "hair_segmentation",
    "ssd_slim_120x160x1_v1_int8",
    "ocr_dr",
]


@pytest.mark.parametrize("name", MODELS)
def test_planted_faults_are_caught(samples, name):
    content = (samples / f"models/{name}.tflite").read_bytes()
    assert faults.missed(content, places=(0.3, 0.6, 0.95)) == []


@pytest.mark.parametrize("name", MODELS)
def test_an_optimized_model_raises_no_alarm(samples, name):
    path = samples / f"models/{name}.tflite"
    result = tflite_post.optimize(path, strip_io=True, strip_names=True, no_validate=True)
    assert tflite_post.compare(path, bytes(result)).faults == []


def test_person_detect_is_checked_without_tflite_micro(samples, without_micro):
    content = (samples / "models/person_detect.tflite").read_bytes()
    assert tflite_post.compare(content, content).verdict == "partly checked"
    assert faults.missed(content, places=(0.1, 0.5, 0.9)) == []


@pytest.fixture
def without_micro(tmp_path, monkeypatch):
    """Child processes start as if the extra were not installed."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tflite_micro'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sandbox.shut_down()
    yield
    sandbox.shut_down()
