"""`--batch 1` does as well as converting the Keras model again with a fixed batch."""

from functools import cache

import numpy as np
import pytest

import tflite_post
from tests import oracle

tf = pytest.importorskip("tensorflow")
layers = tf.keras.layers
pytestmark = pytest.mark.filterwarnings("ignore")


def unet(x):
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
    x = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPool2D()(skip))
    x = layers.Conv2DTranspose(4, 2, 2, activation="relu")(x)
    return layers.Conv2D(1, 1, activation="sigmoid")(layers.Concatenate()([x, skip]))


def attention(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return layers.Dense(3)(layers.Flatten()(layers.Dense(8, activation="relu")(x)))


def dilated(x):
    x = layers.Conv1D(4, 3, dilation_rate=2, padding="same", activation="relu")(x)
    return layers.Conv1D(4, 3, dilation_rate=3)(x)


def causal(x):
    for rate in (1, 2, 4):
        x = x + layers.Conv1D(4, 2, dilation_rate=rate, padding="causal", activation="relu")(x)
    return layers.Dense(2)(layers.GlobalAveragePooling1D()(x))


def lstm(x):
    return layers.Dense(2)(layers.LSTM(4, unroll=True)(x))


def upsampling(x):
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(layers.UpSampling2D()(x))
    return layers.Reshape((-1, 4))(layers.UpSampling2D(interpolation="bilinear")(x))


SHAPES = {
    unet: (8, 8, 3),
    attention: (6, 8),
    dilated: (15, 4),
    causal: (15, 4),
    lstm: (3, 4),
    upsampling: (4, 4, 3),
}
# In int8, the ops that only a dynamic batch needs get scales of their own.
REQUANTIZED = (dilated, causal, lstm)


@cache
def keras_model(architecture):
    tf.keras.utils.set_random_seed(0)
    x = tf.keras.Input(SHAPES[architecture])
    return tf.keras.Model(x, architecture(x))


def converted(architecture, batch, dtype):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    shape = SHAPES[architecture]
    traced = tf.function(keras_model(architecture), autograph=False)
    function = traced.get_concrete_function(tf.TensorSpec((batch, *shape)))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if dtype == "int8":
        samples = np.random.default_rng(0).standard_normal((4, 1, 1, *shape), np.float32)
        converter.representative_dataset = lambda: map(list, samples)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    return converter.convert()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("architecture", SHAPES)
def test_leaves_no_dynamic_size_and_no_more_ops_than_the_converter(architecture, dtype, no_devices):
    """Devices aside: the converter leaves out a RESHAPE that a GPU needs."""
    dynamic, fixed = (converted(architecture, batch, dtype) for batch in (None, 1))
    lossy = dtype == "int8" and architecture in REQUANTIZED
    result = tflite_post.optimize(dynamic, batch=1, target="litert", lossy=lossy)

    assert result.report.check.verdict in ("identical", "within tolerance"), result.report
    tensors = oracle.interpreter(result).get_tensor_details()
    assert [t["name"] for t in tensors if -1 in t["shape_signature"]] == []
    assert len(oracle.op_names(result)) <= len(oracle.op_names(fixed))
    inputs = oracle.random_inputs(dynamic, dynamic_size=1)
    oracle.assert_same_outputs(dynamic, result, result.report.fidelity, inputs)
