"""The ways in which rules look at ops. Each view covers every spelling of one idea."""

from tflite_post.views.elementwise import (
    Activated,
    Affine,
    Binary,
    Clamp,
    Sum,
    keeps_shape,
    uniform,
)
from tflite_post.views.linear import Convolution, FullyConnected, Linear
from tflite_post.views.movement import Pad, Reduction, Reshape, Slice, Transpose
from tflite_post.views.trail import Trail, trails

__all__ = [
    "Activated",
    "Affine",
    "Binary",
    "Clamp",
    "Convolution",
    "FullyConnected",
    "Linear",
    "Pad",
    "Reduction",
    "Reshape",
    "Slice",
    "Sum",
    "Trail",
    "Transpose",
    "keeps_shape",
    "trails",
    "uniform",
]
