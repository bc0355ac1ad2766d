"""A result that is right on the builtin kernels must also work where its users will run it."""

from contextlib import suppress

import numpy as np

from tflite_post.analysis.inference import analyze
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Array, Op, Tensor
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.ops.effects import is_pure
from tflite_post.ops.quantization import to_real
from tflite_post.runtime.pieces import excerpt
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Kernels
from tflite_post.validate.measure import are_finite, measure
from tflite_post.validate.pairing.regions import Differences
from tflite_post.validate.running.isolated import RegionRunner
from tflite_post.validate.running.runner import Entry, Runner
from tflite_post.validate.verdict import Check, Gap

# Shares of an output's peak. Two sets of kernels round differently, so only garbage counts.
_CLOSE, _GROSS = 0.01, 0.1
_MAX_MACS_ON_MICRO = 500_000_000  # a few seconds on its reference kernels
_MIN_PEAK_STEPS = 64  # a smaller quantized peak counts as this many steps
# Two kernels for one op may differ by this much, however small the peak is.
_ROUNDING_STEPS, _ROUNDING_ERROR = 2, 1e-5


def try_default_delegate(original: Runner, result: Runner, outcome: Check) -> None:
    """After a run on the builtin kernels: the result must work wherever the original does."""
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


def try_micro(result: Runner, differences: Differences, outcome: Check) -> None:
    """TFLite Micro refuses or miscomputes some scales and sizes, which only a run reveals."""
    entry = result.entry
    is_quick = sum(map(multiply_accumulates, entry.model.ops())) < _MAX_MACS_ON_MICRO
    try:
        if not is_quick:
            entry.engine.open(entry.file, Kernels.MICRO)
            outcome.checked.append(
                "The result also loads on TFLite Micro. It is too large to compare there."
            )
            return
        micro = _run_on_micro(result)
    except RunError as error:
        cause = _refused_op(entry) or error
        has_several = len(entry.model.entries) > 1
        way_out = " It runs one signature, and --signature keeps one." * has_several
        outcome.faults.append(f"It does not run on {Kernels.MICRO.value}: {cause}.{way_out}")
        return
    ops, gaps = list(micro.entry.graph.ops), _gaps_by_op(micro)
    # A copy without the memory plan has the same ops in the same order.
    originals = dict(zip(ops, entry.graph.ops, strict=True))
    wrong = {originals[op]: gap for op, found in gaps.items() for gap in found if _is_wrong(gap)}
    for op, gap in wrong.items():
        clause = f"{op} differs between TFLite Micro and LiteRT by {gap}"
        outcome.faults.append(f"On the same inputs, {clause}.")
        owners = (region for region in differences.regions if op in region.ops_b)
        outcome.suspects += [suspect for owner in owners for suspect in owner.suspects(clause)]
    if not wrong:
        total = sum(len(graph.ops) for graph in entry.model.graphs)
        outcome.checked += [
            "The result also runs on TFLite Micro.",
            f"There, {len(gaps)} of its {total} ops were compared with LiteRT's, and agree.",
        ]


def _run_on_micro(result: Runner) -> Runner:
    """A run that keeps all tensors, which a memory plan would put over each other."""
    entry = result.entry
    feeds = [result.values[tensor] for tensor in entry.graph.inputs]
    if entry.model.get_metadata(MEMORY_PLAN) is not None:
        result.again(Kernels.MICRO)
        entry = entry.without_plan()
        analyze(entry.model)
    micro = entry.start(Kernels.MICRO, keep_all=True)
    micro.run(dict(zip(entry.graph.inputs, feeds, strict=True)))
    return micro


def _gaps_by_op(micro: Runner) -> dict[Op, list[Gap]]:
    """LiteRT runs each op on Micro's own tensors, so that no rounding is amplified."""
    graph = micro.entry.graph
    ops = [op for op in graph.ops if is_pure(op)]
    computed = {t for op in ops for t in (*op.operands, *op.outputs) if not t.is_constant}
    values = {tensor: value for tensor in computed if (value := micro.get(tensor)) is not None}
    litert = RegionRunner(micro.entry.engine, graph, ops, computed, values.get)
    gaps: dict[Op, list[Gap]] = {}
    for op in ops:
        # Kernel sets disagree on what becomes of a NaN or an infinity.
        if all(are_finite(values[t]).all() for t in op.operands if t in values):
            for tensor in op.outputs:
                ours, theirs = litert.values.get(tensor), values.get(tensor)
                if ours is not None and theirs is not None and ours.size == theirs.size:
                    theirs = theirs.reshape(ours.shape)
                    gap = measure(tensor, ours, tensor, theirs, ~are_finite(ours))
                    gaps.setdefault(op, []).append(gap)
    return gaps


def _is_wrong(gap: Gap) -> bool:
    if gap.steps is not None and gap.steps <= _ROUNDING_STEPS:
        return False
    return gap.error > max(_CLOSE * gap.peak, _ROUNDING_ERROR)


def _refused_op(entry: Entry) -> str | None:
    """TFLite Micro does not name the op that it refuses, so each is loaded alone."""
    for op in filter(is_pure, entry.model.ops()):
        try:
            entry.engine.open(bytes(excerpt([op])[1]), Kernels.MICRO)
        except RunError:
            return f"its kernel refuses the scales or sizes of {op}"
    return None


def _errors(builtin: Runner) -> dict[Tensor, Array]:
    """How far the default delegate moves each element of the real outputs, over their peak."""
    delegated, errors = builtin.again(Kernels.DEFAULT), {}
    for tensor in builtin.entry.graph.outputs:
        ours, theirs = builtin.get(tensor), delegated.get(tensor)
        is_real = tensor.dtype.is_float or tensor.is_quantized
        if not is_real or ours is None or theirs is None or ours.shape != theirs.shape:
            continue
        ours, theirs = to_real(ours, tensor), to_real(theirs, tensor)
        if ours.size > 2 and 0 < (peak := np.abs(ours).max()) < np.inf:
            errors[tensor] = np.abs(ours - theirs) / max(peak, _MIN_PEAK_STEPS * _step(tensor))
    return errors


def _step(tensor: Tensor) -> float:
    op = tensor.producer
    stored = op.input(0) if op and op.kind == "DEQUANTIZE" and not op.is_opaque else tensor
    return stored.quant.scale if stored.quant and stored.is_quantized else 0
