"""The ways in which rules look at ops. Each view covers every spelling of one idea."""

from tflite_post.views.elementwise import (
    Activated,
    Affine,
    Binary,
    BroadcastTo,
    Clamp,
    MaxPool,
    Select,
    Sum,
    keeps_shape,
    uniform,
)
from tflite_post.views.linear import Convolution, FullyConnected, Linear, MatMul
from tflite_post.views.movement import (
    Concatenation,
    Join,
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
    "BroadcastTo",
    "Clamp",
    "Concatenation",
    "Convolution",
    "FullyConnected",
    "Join",
    "Linear",
    "MatMul",
    "MaxPool",
    "Moves",
    "Pad",
    "Reduction",
    "Reshape",
    "ReshapeOrNoop",
    "Select",
    "Slice",
    "Sum",
    "Transpose",
    "keeps_shape",
    "uniform",
]
