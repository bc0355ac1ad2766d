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
from tflite_post.views.movement import (
    Moves,
    Pad,
    Reduction,
    Reshape,
    ReshapeOrNoop,
    Slice,
    Transpose,
)

__all__ = [
    "Activated",
    "Affine",
    "Binary",
    "Clamp",
    "Convolution",
    "FullyConnected",
    "Linear",
    "Moves",
    "Pad",
    "Reduction",
    "Reshape",
    "ReshapeOrNoop",
    "Slice",
    "Sum",
    "Transpose",
    "keeps_shape",
    "uniform",
]
