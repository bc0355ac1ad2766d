"""A result that is right on the builtin kernels must also work where its users will run it."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from tflite_post.analysis.cost import multiply_accumulates
from tflite_post.analysis.effects import is_pure
from tflite_post.analysis.quantization import to_real
from tflite_post.ir import Array, Tensor
from tflite_post.runtime.pieces import excerpt
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Kernels
from tflite_post.validate.verdict import Check
from tflite_post.validate.whole import Subject, Whole

# Shares of an output's peak. Two sets of kernels round differently, so only garbage counts.
_CLOSE, _GROSS = 0.01, 0.1
_MOST_MACS_ON_MICRO = 500_000_000  # a few seconds on its reference kernels
_FEWEST_STEPS = 64  # that a quantized peak counts as


def try_default_delegate(original: Whole, result: Whole, outcome: Check) -> None:
    """Both have just run on the builtin kernels. Only what the original can do is asked."""
    try:
        errors = _errors(result)
    except RunError as error:
        with suppress(RunError):
            original.again(Kernels.DEFAULT)
            outcome.faults.append(f"Only the first model runs on the default delegate: {error}")
        return
    garbled = [tensor.name for tensor, shares in errors.items() if not np.median(shares) < _GROSS]
    with suppress(RunError):
        if garbled and all(shares.max() <= _CLOSE for shares in _errors(original).values()):
            outcome.faults.append(
                f"Only the second model gives a wrong '{garbled[0]}' on the default delegate."
            )
            return
    outcome.checked.append("The result also runs with the default delegate.")


def try_micro(result: Whole, outcome: Check) -> None:
    """Its kernels refuse some scales and sizes that no table of ops tells."""
    subject = result.subject
    is_quick = sum(map(multiply_accumulates, subject.model.ops())) < _MOST_MACS_ON_MICRO
    try:
        if is_quick:
            result.again(Kernels.MICRO)
        else:
            subject.engine.open(subject.file, Kernels.MICRO)
    except RunError as error:
        cause = _refused_op(subject) or error
        has_several = len(subject.model.entries) > 1
        way_out = " It runs one signature, and --signature keeps one." * has_several
        outcome.faults.append(f"It does not run on {Kernels.MICRO.value}: {cause}.{way_out}")
    else:
        outcome.checked.append(
            f"The result also {'runs' if is_quick else 'loads'} on TFLite Micro."
        )


def _refused_op(subject: Subject) -> str | None:
    """The runtime names none, so each is loaded alone."""
    for op in filter(is_pure, subject.model.ops()):
        try:
            subject.engine.open(bytes(excerpt([op])[1]), Kernels.MICRO)
        except RunError:
            return f"its kernel refuses the scales or sizes of {op}"
    return None


def _errors(builtin: Whole) -> dict[Tensor, Array]:
    """How far the default delegate moves each element of the real outputs, over their peak."""
    delegated, errors = builtin.again(Kernels.DEFAULT), {}
    for tensor in builtin.subject.graph.outputs:
        ours, theirs = builtin.get(tensor), delegated.get(tensor)
        is_real = tensor.dtype.is_float or tensor.is_quantized
        if not is_real or ours is None or theirs is None or ours.shape != theirs.shape:
            continue
        ours, theirs = to_real(ours, tensor), to_real(theirs, tensor)
        if ours.size > 2 and 0 < (peak := np.abs(ours).max()) < np.inf:
            errors[tensor] = np.abs(ours - theirs) / max(peak, _FEWEST_STEPS * _step(tensor))
    return errors


def _step(tensor: Tensor) -> float:
    op = tensor.producer
    stored = op.input(0) if op and op.kind == "DEQUANTIZE" and not op.is_opaque else tensor
    return stored.quant.scale if stored.quant and stored.is_quantized else 0
