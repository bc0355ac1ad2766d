"""The only code that knows FlatBuffers.

The tables of which a model has thousands, and those that point at them, are read and written
directly: LiteRT's generated bindings take longer over them than our whole run may. Options and
other leaves go through the bindings.
"""

from tflite_post.format.files import ModelBytes, ModelFile, load
from tflite_post.format.reader import read
from tflite_post.format.writer import write

__all__ = ["ModelBytes", "ModelFile", "load", "read", "write"]
