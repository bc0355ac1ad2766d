"""Models from TensorFlow's own converter, in a process that has TensorFlow loaded."""

from functools import cache

import numpy as np
import pytest
import tflite

import tflite_post
from tests import oracle

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.filterwarnings("ignore:::tensorflow")

IMAGE = tf.TensorSpec((1, 8, 8, 4), name="image")
INT8 = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
INT16 = [tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
TYPE_NAMES = {number: name.lower() for name, number in vars(tflite.TensorType).items()}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def convolve(image):
    return tf.nn.relu(tf.nn.conv2d(image, normal(3, 3, 4, 32), 1, "VALID"))


def pool(image):
    return tf.nn.relu6(tf.nn.max_pool2d(image, 2, 2, "VALID"))


def loop(image):
    def body(count, x):
        return count + 1, pool(tf.tile(x, (1, 2, 2, 1))) - 0.25

    return tf.while_loop(lambda count, _: count < 3, body, (0, image))[1]


class Accumulator(tf.Module):
    def __init__(self):
        self.total = tf.Variable(tf.zeros((1, 4, 4, 4)))

    def add(self, image):
        return self.total.assign_add(pool(image))


def convert(*functions, module=None, ops=None, **settings):
    module = module or tf.Module()
    traced = [tf.function(f, autograph=False).get_concrete_function(IMAGE) for f in functions]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(traced, module)
    if ops:
        images = [normal(*IMAGE.shape, seed=seed) for seed in range(4)]
        keyed = [(f.__name__, {"image": image}) for f in functions for image in images]
        samples = keyed if len(functions) > 1 else [[image] for image in images]
        converter.representative_dataset = lambda: iter(samples)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = ops
    for name, value in settings.items():
        setattr(converter, name, value)
    return converter.convert()


RECIPES = {
    "float": lambda: convert(pool),
    "int8": lambda: convert(convolve, ops=INT8),
    "uint8 edges": lambda: convert(
        convolve, ops=INT8, inference_input_type=tf.uint8, inference_output_type=tf.uint8
    ),
    "16x8": lambda: convert(convolve, ops=INT16),
    "dynamic range": lambda: convert(convolve, optimizations=[tf.lite.Optimize.DEFAULT]),
    "two signatures": lambda: convert(convolve, pool, ops=INT8),
    "loop": lambda: convert(loop),
    "stateful": lambda: convert((module := Accumulator()).add, module=module),
}


@cache
def converted(name):
    return RECIPES[name]()


def edges(model):
    """The signature, key, name and type of each input and output, as `tflite` reads them."""
    root, found = tflite.Model.GetRootAs(bytes(model)), []
    for signature in map(root.SignatureDefs, range(root.SignatureDefsLength())):
        graph = root.Subgraphs(signature.SubgraphIndex())
        for entry in (signature.Inputs(0), signature.Outputs(0)):
            tensor = graph.Tensors(entry.TensorIndex())
            names = signature.SignatureKey(), entry.Name(), tensor.Name()
            found.append((names, TYPE_NAMES[tensor.Type()]))
    return dict(found)


@pytest.mark.parametrize("name", RECIPES)
def test_a_converted_model_keeps_its_interface_and_its_results(name):
    original = converted(name)
    result = tflite_post.optimize(original)
    assert result.report.check.verdict in ("identical", "within tolerance"), result.report
    assert edges(result) == edges(original) != {}
    assert len(bytes(result)) <= len(original)
    oracle.assert_same_outputs(original, result, result.report.fidelity)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("int8", "int8"),
        ("uint8 edges", "int8"),
        ("16x8", "int16"),
        ("two signatures", "int8"),
        ("dynamic range", "float32"),
        ("stateful", "float32"),
    ],
)
def test_stripping_leaves_the_type_that_the_model_computes_in(name, dtype):
    result = tflite_post.optimize(converted(name), strip_io=True)
    assert edges(result) == dict.fromkeys(edges(converted(name)), dtype)
    assert not {"QUANTIZE", "DEQUANTIZE"} & {*oracle.op_names(result)}


def test_uint8_edges_are_those_that_the_converter_makes():
    ours = tflite_post.optimize(converted("int8"), input_type=tf.uint8, output_type=tf.uint8)
    assert oracle.op_names(ours) == oracle.op_names(converted("uint8 edges"))
    oracle.assert_same_outputs(converted("uint8 edges"), ours, "exact")


def test_checks_with_tensorflows_interpreter():
    result = tflite_post.optimize(converted("int8"), strip_io=True, interpreter="tensorflow")
    assert result.report.check.verdict == "identical"
