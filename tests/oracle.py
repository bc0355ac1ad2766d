"""A second opinion that shares no code with the product: plain interpreters, and `tflite`."""

import warnings

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def op_names(model, graph=0):
    """The ops of a file in order, as the `tflite` package reads them."""
    root = tflite.Model.GetRootAs(bytes(model))
    subgraph = root.Subgraphs(graph)
    ops = map(subgraph.Operators, range(subgraph.OperatorsLength()))
    codes = [root.OperatorCodes(op.OpcodeIndex()) for op in ops]
    return [(c.CustomCode() or b"").decode() or tflite.opcode2name(c.BuiltinCode()) for c in codes]


def interpreter(model, xnnpack=False):
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Interpreter(model_content=bytes(model), experimental_op_resolver_type=resolver)


def random_inputs(model, seed=0, dynamic_size=2, shapes=None):
    random, inputs = np.random.default_rng(seed), []
    for details in interpreter(model).get_input_details():
        shape = [dynamic_size if size == -1 else size for size in details["shape_signature"]]
        shape = shapes[len(inputs)] if shapes else shape
        dtype = np.dtype(details["dtype"])
        if dtype.kind == "f":
            inputs.append(np.asarray(3 * random.standard_normal(shape), dtype))
        else:
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if dtype.itemsize > 2:
                low, high = max(low, -400), 400
            inputs.append(np.asarray(random.integers(low, high + 1, shape), dtype))
    return inputs


def run(model, inputs, xnnpack=False):
    loaded = interpreter(model, xnnpack)
    for details, value in zip(loaded.get_input_details(), inputs, strict=True):
        loaded.resize_tensor_input(details["index"], value.shape)
    loaded.allocate_tensors()
    for details, value in zip(loaded.get_input_details(), inputs, strict=True):
        loaded.set_tensor(details["index"], value)
    loaded.invoke()
    return [loaded.get_tensor(details["index"]) for details in loaded.get_output_details()]


def run_micro(model, inputs, outputs=1):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    loaded = runtime.Interpreter.from_bytes(bytes(model), arena_size=1 << 27)
    for position, value in enumerate(inputs):
        loaded.set_input(value, position)
    loaded.invoke()
    return [np.array(loaded.get_output(position)) for position in range(outputs)]


def assert_same_outputs(original, result, fidelity, inputs=None):
    inputs = random_inputs(original) if inputs is None else inputs
    for ours, theirs in zip(run(original, inputs), run(result, inputs), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if fidelity == "exact":
            np.testing.assert_array_equal(theirs, ours)
        elif ours.dtype.kind == "f":
            share = 1e-5 if fidelity == "rounding" else 3e-2
            np.testing.assert_allclose(theirs, ours, 0, share * np.nanmax(np.abs(ours), initial=0))
        else:  # where an intermediate saturated, a lossy rule may give more
            step = 256 if ours.dtype == np.int16 else 1
            assert np.quantile(np.abs(ours.astype(int) - theirs), 0.75) <= 2 * step
