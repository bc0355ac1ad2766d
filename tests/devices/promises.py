"""No result is worse than its original on a device, or at another input size."""

from random import Random

import numpy as np

import tflite_post
from tests import oracle
from tests.devices import stored_inputs, trial
from tests.rewrite.promises import assert_same, is_quantized, run_if_possible
from tflite_post.analysis.inference import analyze
from tflite_post.format import read

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# Shares of an output's peak, or of a quantized range: where a model is right, and where wrong.
_RIGHT, _WRONG = 1e-3, 1e-2
_RIGHT_IF_QUANTIZED, _WRONG_IF_QUANTIZED = 0.02, 0.1


def assert_no_worse(device, original, result, inputs=None):
    """Returns whether there was something to judge: the original is right on the device."""
    inputs = stored_inputs(original) if inputs is None else inputs
    if not device.takes(original) or not (expected := run_if_possible(original, inputs)):
        return False
    is_coarse = is_quantized(original)
    right, wrong = (_RIGHT_IF_QUANTIZED, _WRONG_IF_QUANTIZED) if is_coarse else (_RIGHT, _WRONG)
    before = trial(device, original, inputs, expected)
    if before.error == np.inf or bytes(result) == bytes(original):
        return before.error <= right
    after = trial(device, result, inputs)
    if after.error == np.inf and before.error > wrong:
        return False
    assert after.error < np.inf, f"it no longer runs: {after.log[-300:]}"
    assert after.left_on_cpu <= before.left_on_cpu, (
        f"{after.left_on_cpu} ops are left on the CPU, against {before.left_on_cpu}"
    )
    assert before.error > right or after.error <= wrong, f"it is off by {after.error:.2g}"
    return before.error <= right


def check_on(device, original, options):
    result = tflite_post.optimize(original, validate=False, **options)
    return assert_no_worse(device, original, result)


def check_fitted_on(device, original, options):
    """What `--target micro` accepts is right on a Cortex-M, whatever the original is there."""
    inputs = stored_inputs(original)
    if not run_if_possible(original, inputs):
        return False
    try:
        result = tflite_post.optimize(original, **options | {"target": "micro"})
    except tflite_post.RequestError:
        return False
    after = trial(device, result, inputs)
    wrong = _WRONG_IF_QUANTIZED if is_quantized(original) else _WRONG
    assert after.error <= wrong, f"it is off by {after.error:.2g}: {after.log[-300:]}"
    return True


def check_resized(original, options, seed):
    """Returns whether the original took a size that its file does not call dynamic."""
    result = tflite_post.optimize(original, validate=False, **options)
    random, was_resized = Random(seed), False
    stored = [value.shape for value in stored_inputs(original)]
    for _ in range(6):
        axes = random.sample(range(5), random.choice((1, 1, 2)))
        more = {axis: random.choice((1, 1, 2, 3, 4)) for axis in axes}
        shapes = [[size + more.get(axis, 0) for axis, size in enumerate(s)] for s in stored]
        inputs = oracle.random_inputs(original, seed, shapes=shapes)
        if _is_meant_to_run(original, shapes) and (expected := run_if_possible(original, inputs)):
            was_resized |= shapes != [list(shape) for shape in stored]
            found = oracle.run(result, inputs)
            assert_same(original, inputs, [expected], found, result.report.fidelity, str(shapes))
    return was_resized


def _is_meant_to_run(model, shapes):
    """Kernels also take more channels than their weights are for, and windows that do not fit."""

    def depths(model):
        return [op.input(0).sizes[-1:] for op in model.ops() if op.kind in _WEIGHTED]

    parsed = read(model)
    before = depths(parsed)
    for tensor, shape in zip(parsed.graphs[0].inputs, shapes, strict=True):
        tensor.shape = tuple(shape)
    return not analyze(parsed) and depths(parsed) == before
