"""Writes a small int8 image classifier with float edges and RELUs that stand alone."""

import sys

import numpy as np

from tflite_post.format import write
from tflite_post.ir import DType, Graph, Model, Padding, Quant, Tensor
from tflite_post.ops.versions import required_version
from tflite_post.rewrite import emit

random = np.random.default_rng(0)
graph = Graph("main")


def int8(scale, zero_point=0):
    return Tensor(DType.INT8, None, Quant.of(scale, zero_point))


def layer(name, tensor):
    tensor.name, tensor.producer.version = name, required_version(tensor.producer)
    graph.add(tensor.producer)
    return tensor


def parameters(x, *shape):
    scales = random.uniform(0.001, 0.003, shape[0])
    weights = Tensor.constant(random.integers(-127, 128, shape, np.int8), Quant.of(scales))
    bias = random.integers(-500, 500, shape[0], np.int32)
    return weights, Tensor.constant(bias, Quant.of(x.quant.scale * weights.quant.scales))


image = Tensor(DType.FLOAT32, (1, 32, 32, 3), name="image")
x = layer("quantized", emit("QUANTIZE", image, like=int8(1 / 255, -128)))
for index, channels in enumerate((8, 16, 32)):
    filters = parameters(x, channels, 3, 3, x.shape[-1])
    strides = {"stride_h": 2, "stride_w": 2, "padding": Padding.SAME}
    x = layer(f"conv{index}", emit("CONV_2D", x, *filters, like=int8(0.02), **strides))
    x = layer(f"relu{index}", emit("RELU", x))
x = layer("logits", emit("FULLY_CONNECTED", x, *parameters(x, 10, 512), like=int8(0.05)))
x = layer("softmax", emit("SOFTMAX", x, like=int8(1 / 256, -128), beta=1.0))
graph.inputs = [image]
graph.set_outputs([layer("scores", emit("DEQUANTIZE", x, like=DType.FLOAT32))])
write(Model([graph])).save(sys.argv[1])
