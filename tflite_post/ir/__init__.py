"""A model as objects that point at each other. Indexes exist only in the file."""

from tflite_post.ir.dtype import DType
from tflite_post.ir.graph import Graph, only_reader
from tflite_post.ir.model import Model, Signature
from tflite_post.ir.op import CUSTOM, NO_OPTIONS, Activation, Op, OpExtras, Options, Padding
from tflite_post.ir.tensor import (
    Array,
    Buffer,
    Declared,
    Quant,
    QuantDetails,
    Shape,
    Tensor,
    TensorExtras,
    is_static,
)

__all__ = [
    "CUSTOM",
    "NO_OPTIONS",
    "Activation",
    "Array",
    "Buffer",
    "DType",
    "Declared",
    "Graph",
    "Model",
    "Op",
    "OpExtras",
    "Options",
    "Padding",
    "Quant",
    "QuantDetails",
    "Shape",
    "Signature",
    "Tensor",
    "TensorExtras",
    "is_static",
    "only_reader",
]
