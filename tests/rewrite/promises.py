"""What must hold for any model and options, judged by plain interpreters."""

import re
from functools import cache

import numpy as np
import tflite

import tflite_post
from tests import oracle
from tflite_post.analysis.inference import analyze
from tflite_post.format import read, write
from tflite_post.ir import DType, Graph, Model, Op, Tensor
from tflite_post.options import OptimizeOptions
from tflite_post.pipeline import parse
from tflite_post.rewrite import constant_value
from tflite_post.rewrite.build import options_for

_DYNAMIC_SIZES = (3, 4)
_FLOAT_GRAIN = 2e-6  # of a tensor's largest value
_SHAKES = 24


def check(original, options):
    """The report, or None if LiteRT does not run the model. Raises if a promise is broken."""
    runs = plain_runs(original)
    if not runs:
        return None
    result = tflite_post.optimize(original, **options)
    report, result = result.report, bytes(result)

    assert len(result) <= len(original), "the file grew"
    assert len(oracle.op_names(result)) <= len(oracle.op_names(original)), "there are more ops"
    assert _ports(result) == _ports(original), "an input or output changed"
    if options["target"] == "portable":
        before, after = _versions(original), _versions(result)
        assert all(after.get(kind, 0) <= before[kind] for kind in before), "a version rose"
    assert_settled(result, options)

    for inputs, expected in runs:
        assert_same(
            original, inputs, [expected], oracle.run(result, inputs), report.fidelity, "builtin"
        )
        delegated = run_if_possible(original, inputs, xnnpack=True) or []
        # XNNPACK does not always resize an output.
        if [one.size for one in delegated] == [one.size for one in expected]:
            # A rewrite moves ops in and out of the delegate, whose kernels round in their own way.
            is_coarse = is_quantized(original) or report.fidelity == "lossy"
            fidelity = "lossy" if is_coarse else "rounding"
            found = oracle.run(result, inputs, xnnpack=True)
            assert_same(original, inputs, [expected, delegated], found, fidelity, "XNNPACK")
    return report


def check_fitting(original, options):
    """As `check`, for options that may add ops, or be refused: that gives the error."""
    is_micro = options.get("target") == "micro"
    runs = plain_runs(original, (1,) if is_micro else _DYNAMIC_SIZES)  # it has the placeholders
    if not runs:
        return None
    try:
        result = tflite_post.optimize(original, **options)
    except tflite_post.RequestError as error:
        if not re.search(r"[A-Z_0-9]+ \(\d+ ops?\): |Give the true sizes", str(error)):
            raise
        return error
    report, result = result.report, bytes(result)

    assert report.check.verdict in ("identical", "within tolerance"), report
    assert options.get("lossy") or report.fidelity != "lossy", "it is lossy unasked"
    assert _ports(result) == _ports(original), "an input or output changed"
    assert not misfits(result, options)
    assert_settled(result, options)
    for inputs, expected in runs:
        found = oracle.run(result, inputs)
        assert_same(original, inputs, [expected], found, report.fidelity, "builtin")
        if is_micro:
            _compare_on_micro(result, inputs, found)
    return report


def misfits(content, options):
    """The ops that lie outside what the options ask for."""
    model = read(content)
    analyze(model)
    target = parse(OptimizeOptions(**options)).target
    return [op for op in model.ops() if not target.supports(op)]


def assert_settled(result, options):
    again = tflite_post.optimize(result, no_validate=True, explain=True, **options)
    assert not again.report.fired, f"a second run fired {again.report.fired[0][0]}"
    assert bytes(again) == result, "a second run gave other bytes"


def _compare_on_micro(model, inputs, expected):
    """Its kernels round in their own way."""
    found = oracle.run_micro(model, inputs, len(expected))
    found = [ours.reshape(theirs.shape) for ours, theirs in zip(found, expected, strict=True)]
    fidelity = "lossy" if is_quantized(model) else "rounding"
    assert_same(model, inputs, [expected], found, fidelity, "TFLite Micro")


def is_quantized(model):
    return any(tensor.is_quantized for tensor in read(model).graphs[0].tensors())


def plain_runs(model, sizes=_DYNAMIC_SIZES):
    """Inputs and outputs at each dynamic size that the builtin kernels take and get right.

    Behind a reshape, LiteRT may compute in place over a tensor that is still to be read. It does
    not when every tensor is an output.
    """
    exposed = read(model)
    graph = exposed.graphs[0]
    inner = [t for op in graph.ops for t in op.outputs if t not in graph.outputs]
    graph.set_outputs([*graph.outputs, *inner])
    exposed = bytes(write(exposed))
    feeds = [oracle.random_inputs(model, size, size) for size in sizes]
    return [
        (inputs, outputs)
        for inputs in feeds
        if (outputs := run_if_possible(model, inputs))
        and all(map(_same, outputs, oracle.run(exposed, inputs)))
    ]


def _same(a, b):
    return np.array_equal(a, b, equal_nan=True)


def run_if_possible(model, inputs, xnnpack=False):
    try:
        return oracle.run(model, inputs, xnnpack)
    except (RuntimeError, ValueError):
        return None


def _ports(model):
    loaded = oracle.interpreter(model)
    ports = loaded.get_input_details() + loaded.get_output_details()
    return loaded.get_signature_list(), [(p["name"], p["dtype"], p["quantization"]) for p in ports]


def _versions(model):
    """The newest of each kind of op."""
    root = tflite.Model.GetRootAs(model)
    codes = map(root.OperatorCodes, range(root.OperatorCodesLength()))
    return dict(sorted((code.BuiltinCode(), code.Version()) for code in codes))


def assert_same(original, inputs, references, found, fidelity, kernels):
    """Each value is among the references, give or take what rounding could do to it there."""
    leeway = cache(lambda: _leeway(original, inputs, fidelity == "lossy"))
    for position, (ours, *theirs) in enumerate(zip(found, *references, strict=True)):
        where = f"{kernels}: output {position}"
        # XNNPACK may drop a leading axis of size one from a quantized broadcast.
        assert any(ours.shape == one.shape for one in theirs), f"{where} has another shape"
        ours, *theirs = (one.reshape(theirs[0].shape) for one in (ours, *theirs))
        if any(_same(ours, one) for one in theirs):
            continue
        assert fidelity != "exact", f"{where} is not exact"
        with np.errstate(invalid="ignore"):
            ours, theirs = ours.astype(float), np.array(theirs, float)
            error = np.maximum(theirs.min(0) - ours, ours - theirs.max(0))
            is_defined = np.isfinite(theirs).all(0) & np.isfinite(leeway()[position])
            is_wrong = is_defined & ~(error <= leeway()[position])
        assert not is_wrong.any(), (
            f"{where} is off by {error[is_wrong].max():.3g} in {is_wrong.sum()} of {ours.size} "
            f"values, beyond {fidelity}"
        )


def _leeway(original, inputs, lossy):
    """How far each output value moves when every tensor before it is shaken by a rounding error.

    No fixed tolerance is both sound and tight: a difference cancels, and a cast or a comparison
    jumps. This one is wide only for the very values where that happens.
    """
    graph = read(original).graphs[0]
    twin, shaken = _with_noise_inputs(graph, lossy)
    count = len(graph.outputs)

    def real(values, tensors):
        return [
            np.asarray((value.astype(float) - t.quant.zero_point) * t.quant.scale, np.float32)
            if lossy and t.is_quantized
            else value
            for value, t in zip(values, tensors, strict=True)
        ]

    centres = real(oracle.run(original, inputs), graph.outputs)
    inputs, random = real(inputs, graph.inputs), np.random.default_rng(0)
    quiet = oracle.run(twin, inputs + [np.zeros((), np.float32)] * len(shaken))[count:]
    grains = [_grain(tensor, value, lossy) for tensor, value in zip(shaken, quiet, strict=True)]
    trials = []
    for _ in range(_SHAKES // 2):
        noise = [g * random.uniform(-1, 1, v.shape) for g, v in zip(grains, quiet, strict=True)]
        for sign in (1, -1):
            feed = inputs + [np.asarray(sign * one, np.float32) for one in noise]
            trials.append(oracle.run(twin, feed)[:count])
    units = [t.quant.scale if lossy and t.is_quantized else 1 for t in graph.outputs]
    with np.errstate(invalid="ignore"):
        return [
            2 * np.abs(np.array(values, float) - centre).max(0) / unit
            for unit, centre, *values in zip(units, centres, *trials, strict=True)
        ]


def _grain(tensor, value, lossy):
    """The most by which rounding anew may move a value of this tensor."""
    largest = np.abs(value[np.isfinite(value)]).max(initial=0)
    if lossy and tensor.is_quantized:
        return max(tensor.quant.scales)
    if lossy and tensor.dtype is DType.FLOAT16:
        return largest / 1024
    is_hybrid = any(
        t.is_quantized for op in tensor.readers if isinstance(op, Op) for t in op.operands
    )
    return largest / 127 if lossy and is_hybrid else largest * _FLOAT_GRAIN


def _with_noise_inputs(graph, lossy):
    """A copy that adds a further input to each real tensor, and returns that tensor as well.

    For `lossy` the copy computes in float32, so that nothing saturates.
    """
    twin, copies, shaken = Graph("main"), {None: None}, {}

    def is_real(tensor):
        is_coarse = tensor.is_quantized or tensor.dtype is DType.FLOAT16
        return tensor.dtype is DType.FLOAT32 or (lossy and is_coarse)

    def blank(tensor):
        return Tensor(DType.FLOAT32, tensor.shape) if is_real(tensor) else tensor.like(tensor.shape)

    def enter(tensor, copy):
        copies[tensor] = copy
        if is_real(tensor) and (lossy or not tensor.is_constant):
            twin.inputs.append(Tensor(DType.FLOAT32, ()))
            shaken[tensor], copies[tensor] = copy, blank(tensor)
            twin.add(Op("ADD", [copy, twin.inputs[-1]], [copies[tensor]], options_for("ADD")))

    twin.inputs = [*map(blank, graph.inputs)]
    for tensor, copy in zip(graph.inputs, list(twin.inputs), strict=True):
        enter(tensor, copy)
    for op in graph.ops:
        for tensor in (t for t in op.operands if t not in copies):
            if is_real(tensor):
                enter(tensor, Tensor.constant(np.asarray(constant_value(tensor), np.float32)))
            else:
                enter(tensor, Tensor.constant(tensor.value, tensor.quant))
        copy = op.replace([copies[t] for t in op.inputs], [*map(blank, op.outputs)])
        if lossy and op.kind in ("QUANTIZE", "DEQUANTIZE"):
            copy = Op("CAST", copy.inputs, copy.outputs)
        twin.add(copy)
        for tensor, result in zip(op.outputs, copy.outputs, strict=True):
            enter(tensor, result)
    twin.set_outputs([*(copies[t] for t in graph.outputs), *shaken.values()])
    return bytes(write(Model([twin]))), list(shaken)
