"""Public models in less RAM."""

import pytest

import tflite_post
from tests.memory.models import shrunk
from tflite_post.errors import RequestError

LEAST_GAINS = {"ssd_slim": (2.2, 2.5), "mcunetv2_large": (4, 4.4), "dbface": (2.9, 3.2)}


@pytest.mark.parametrize(("name", "gains"), LEAST_GAINS.items())
def test_the_arena_shrinks_bit_for_bit(samples, name, gains):
    path = min(samples.glob(f"models/{name}*"))
    plain = bytes(tflite_post.optimize(path, strip_io=True, no_validate=True))
    for target, gain in zip(({}, {"target": "micro"}), gains, strict=True):
        arena = shrunk(plain, min_arena=True, **target).report.arena
        assert arena.before / arena.after > gain


def test_a_compiled_model_stays_as_it_is(samples):
    original = (samples / "models/person_detect_vela.tflite").read_bytes()
    result = tflite_post.optimize(original, min_arena=True)
    assert result.report.after.ops == result.report.before.ops
    assert result.report.arena.after == result.report.arena.before
    with pytest.raises(RequestError, match="estimated"):
        tflite_post.optimize(original, max_arena="1k")
