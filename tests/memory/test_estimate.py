"""The estimate of the arena is never under what TFLite Micro uses, and is close to it."""

import os

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.analysis.examples import EXAMPLES, isolated
from tests.memory.models import random_model
from tests.nets import Net, encoding
from tests.random_graphs import random_case
from tflite_post.analysis.inference import analyze
from tflite_post.format import read, write
from tflite_post.format.leaves import default_options
from tflite_post.ir import CUSTOM, Buffer, Model, Op, OpExtras, Options
from tflite_post.passes.memory.candidates import estimate
from tflite_post.runtime import micro, sandbox
from tflite_post.targets.micro.kernels import runs_on_micro

pytest.importorskip("tflite_micro")


def measured(content):
    """In a fork of the sandbox, whose steps must not reach the parent."""
    with open(os.devnull, "wb") as sandbox._Job.replies:
        return micro.arena_size(content)


def assert_close_from_above(models, least_loaded, share=0.02):
    truths = isolated(measured, [(content,) for content in models.values()])
    wrong = {}
    for (name, content), truth in zip(models.items(), truths, strict=True):
        analyze(model := read(content))
        if truth and not truth <= estimate(model) <= truth * (1 + share) + 256:
            wrong[name] = estimate(model), truth
    assert not wrong, str(wrong)
    assert sum(map(bool, truths)) >= least_loaded


def repeated(content, count):
    """With more of its one op, so that an error in that op's bytes adds up."""
    model = read(content)
    (op,) = model.ops()
    for _ in range(count - 1):
        model.graphs[0].add(op.replace(outputs=[t.like(t.shape) for t in op.outputs]))
    return bytes(write(model))


@pytest.mark.parametrize(("count", "share"), [(1, 0.02), (8, 0.2)])
def test_every_op(count, share):
    built = (example.build() for example in EXAMPLES)
    models = {
        (number, each.op.kind): repeated(each.model, count)
        for number, each in enumerate(built)
        if runs_on_micro(each.op)
    }
    assert_close_from_above(models, len(models), share)


def test_random_graphs():
    models = {seed: random_case(seed)[0] for seed in range(200)}
    assert_close_from_above(models | {-seed: random_model(seed) for seed in range(1, 20)}, 120)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_matrix_product_keeps_its_transposed_copies(dtype):
    models = {}
    for adj_x, adj_y in np.ndindex(2, 2):
        net = Net(dtype, (2, 48, 48))
        y = net.batch_matmul(net.x, net.input(dtype, (48, 48)), adj_x=adj_x, adj_y=adj_y)
        models[adj_x, adj_y] = net.bytes(y)
    assert_close_from_above(models, 4)


def custom(name, inputs, outputs, dtype="int16", **options):
    net = Net(dtype, inputs[0], None)
    operands = [net.x, *(net.input(dtype, shape, None) for shape in inputs[1:])]
    results = [encoding(dtype if shape else "bool").like(shape) for shape in outputs]
    extras = OpExtras(Buffer(bytes(flexbuffers.Dumps(options))))
    net.graph.add(Op(CUSTOM + name, operands, results, extras=extras))
    return net.bytes(*results)


def test_custom_ops():
    boxes = [(1, 300, 4), (1, 300, 21), (300, 4)], [(1, 10, 4), (1, 10), (1, 10), (1,)]
    detection = {"max_detections": 10, "num_classes": 20, "nms_iou_threshold": 0.5}
    context = {"stacker_left_context": 3, "stacker_right_context": 1, "stacker_step": 1}
    frames = {"frame_size": 400, "frame_step": 160, "prefill": False}
    cases = [
        ("TFLite_Detection_PostProcess", *boxes, {"dtype": "float32", **detection}),
        ("SignalRfft", [(1, 900)], [(1, 1026)], {"T": 7, "fft_length": 1024}),
        ("SignalRfft", [(1, 900)], [(1, 1026)], {"dtype": "float32", "T": 0, "fft_length": 1024}),
        ("SignalIrfft", [(1, 1026)], [(1, 1024)], {"T": 7, "fft_length": 1024}),
        ("SignalDelay", [(3, 200)], [(3, 200)], {"delay_length": 500}),
        ("SignalFramer", [(3, 320)], [(3, 2, 400), ()], frames),
        ("SignalOverlapAdd", [(3, 2, 400)], [(3, 320)], {"T": 7, "frame_step": 160}),
        ("SignalStacker", [(80,)], [(400,), ()], {"num_channels": 80, **context}),
    ]
    models = {(n, case[0]): custom(*case[:3], **case[3]) for n, case in enumerate(cases)}
    assert_close_from_above(models, len(models), share=0.2)


def calling(then, otherwise):
    net = Net("bool", (1,))
    operands = [net.input(tensor.dtype.label, tensor.shape) for tensor in then.inputs]
    fields = dict(zip(default_options("IfOptions").fields, (then, otherwise), strict=True))
    results = [tensor.like(tensor.shape) for tensor in then.outputs]
    options = Options("IfOptions", fields, (then, otherwise))
    net.graph.add(Op("IF", [net.x, *operands], results, options))
    return net.model(*results).graphs[0]


def test_several_graphs():
    models = {}
    for seed in range(20):
        a, b, c, d = (read(random_model(seed)).graphs[0] for _ in range(4))
        left, right = calling(a, b), calling(c, d)
        cases = {
            "called once": [left, a, b],
            "called twice": [calling(a, a), a],
            "never called": [a, b],
            "nested": [calling(left, right), left, right, a, b, c, d],
        }
        models |= {(seed, name): bytes(write(Model(graphs))) for name, graphs in cases.items()}
    # Each graph is counted as if at the peak of the first, which can double the figure.
    assert_close_from_above(models, least_loaded=70, share=1)
