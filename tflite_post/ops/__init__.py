"""Facts about one kind of op.

To add an op, add an entry to the table at the end of its family's file, and its shape rule above:

    unary("ELU", "1@1.14", Trait.PLACE_MATTERS, micro="float32 int8", late="int8@2.4")
    define("ONE_HOT", "1@1.11", options="OneHotOptions", shape=_one_hot)

`OpDef` explains each fact, and `features` the conditions. The sets in `kinds`, shape inference and
the versions follow from the entry. The tests then ask for a case in `tests/analysis/examples.py`,
with which they check the entry against both interpreters and the converter.
"""

# Importing a family defines its ops.
# ruff: noqa: F401, I001
from tflite_post.ops import control, creation, elementwise, flex, larq
from tflite_post.ops import linear, movement, recurrent, reductions
from tflite_post.ops.opdef import OPS, Trait, define, definition

__all__ = ["OPS", "Trait", "define", "definition"]
