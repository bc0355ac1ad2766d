"""Plants faults, and asks a plain interpreter whether they change any tensor."""

import warnings

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tflite_post
from tflite_post.format import read, write
from tflite_post.ir import Activation, Padding, Quant, Tensor
from tflite_post.ops.kinds import LINEAR, bias_position
from tflite_post.passes.interface.names import strip_names


def wrong_activation(op):
    if op.kind in ("RELU", "RELU6", "TANH", "LOGISTIC") and not op.out.is_quantized:
        op.kind = "RELU_N1_TO_1"
        return True
    if (fused := op.options.get("fused_activation_function")) is None or op.kind not in LINEAR:
        return False
    wrong = Activation.NONE if fused else Activation.RELU
    op.options = op.options.replace(fused_activation_function=wrong.value)
    return True


def shifted_bias(op):
    """In one channel, by a share of the largest."""
    bias = op.optional_input(bias_position(op.kind)) if op.kind in LINEAR else None
    if bias and bias.producer:  # packed as float16
        bias = bias.producer.inputs[0]
    if not bias or bias.value is None:
        return False
    value = bias.value.copy()
    value.flat[0] += (np.abs(value).max() / 4 + 0.05).astype(value.dtype)
    bias.data = Tensor.constant(value).data
    return True


def wrong_scale(op):
    if op.kind not in LINEAR or not op.out.is_quantized:
        return False
    op.out.quant = Quant.of(op.out.quant.scale * 1.05, op.out.quant.zero_point)
    return True


def wrong_padding(op):
    if op.kind == "PAD" and (pads := op.inputs[1].value) is not None:
        op.inputs[1].data = Tensor.constant(np.roll(pads.ravel(), 1).reshape(pads.shape)).data
        return True
    if op.options.get("padding") != Padding.SAME or op.kind not in LINEAR:
        return False
    op.options = op.options.replace(padding=Padding.VALID.value)
    return True


def _with_one(fault, content, place):
    model = read(content)
    sites = [number for number, op in enumerate(read(content).ops()) if fault(op)]
    if sites:
        fault(list(model.ops())[sites[int(place * len(sites))]])
        yield fault.__name__, bytes(write(model))


def planted(content, place):
    """Each kind of fault that the model has room for, `place` of the way through its sites."""
    for fault in (wrong_activation, shifted_bias, wrong_scale, wrong_padding):
        yield from _with_one(fault, content, place)
    model = read(content)
    if len(outputs := model.graphs[0].outputs) > 1:
        model.graphs[0].set_outputs(outputs[::-1])
        yield "swapped_outputs", bytes(write(model))


def nameless(content):
    model = read(content)
    strip_names(model)
    return bytes(write(model))


def _runnable(content):
    """What a custom op gives becomes an input, and a bias gets an axis that it has."""
    model = read(content)
    for graph in model.entries:
        for op in list(graph.ops):
            if op.is_custom:
                graph.remove(op)
                graph.inputs += op.outputs
        for tensor in graph.tensors():
            if tensor.quant and len(tensor.stored_shape) == 1:
                tensor.quant = tensor.quant._replace(axis=0)
    return bytes(write(model))


def _noise(tensor, random):
    if tensor.dtype.is_float:
        return random.standard_normal(tensor.stored_shape).astype(tensor.dtype.numpy)
    low, high = tensor.dtype.limits if tensor.is_quantized else (0, 1)
    return random.integers(low, high, tensor.stored_shape, tensor.dtype.numpy, endpoint=True)


def all_tensors(content):
    """What the entries hold after each of two steps, or None if the model does not run."""
    content, random, found = _runnable(content), np.random.default_rng(7), []
    model = read(content)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = Interpreter(
                model_content=content,
                experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                experimental_preserve_all_tensors=True,
            )
        loaded.allocate_tensors()
        for graph in model.entries * 2:
            number = model.graphs.index(graph)
            if number:
                signature = model.signatures_of(graph)[0]
                feeds = {key: _noise(tensor, random) for key, tensor in signature.inputs.items()}
                loaded.get_signature_runner(signature.key)(**feeds)
            else:
                for tensor in graph.inputs:
                    loaded.set_tensor(tensor.origin, _noise(tensor, random))
                loaded.invoke()
            written = [*(t for op in graph.ops for t in op.outputs), *graph.outputs]
            numeric = [t for t in written if t.dtype.is_plain and t.nbytes]
            found += [loaded.get_tensor(t.origin, number).tobytes() for t in numeric]
    except (RuntimeError, ValueError):
        return None
    return found


def missed(content, places=(0.5,)):
    """The faults that change a tensor and pass `compare`, with names or without."""
    content = bytes(write(read(content)))
    truth, found, tried = all_tensors(content), [], 0
    assert truth
    for place in places:
        for name, faulty in planted(content, place):
            if all_tensors(faulty) == truth:
                continue
            tried += 1
            for label, second in ((name, faulty), (f"nameless {name}", nameless(faulty))):
                if tflite_post.compare(content, second):
                    found.append((label, place))
    assert tried
    return found
