"""Which ops do more than compute their outputs from their inputs."""

from __future__ import annotations

from tflite_post.analysis import flex, larq
from tflite_post.analysis.kinds import IMPURE
from tflite_post.format.leaves import OP_CODES
from tflite_post.ir import DType, Op

_PURE = {*OP_CODES, *flex.SHAPE_RULES, *larq.SHAPE_RULES} - IMPURE
_HANDLES = (DType.RESOURCE, DType.VARIANT)


def is_pure(op: Op) -> bool:
    """Whether an op may be folded, merged, moved or dropped. An unknown one may not."""
    if op.kind not in _PURE or op.options.graphs or not op.outputs:
        return False
    return not touches_state(op)


def touches_state(op: Op) -> bool:
    for tensor in op.inputs + op.outputs:
        if tensor is not None and (tensor.is_variable or tensor.dtype in _HANDLES):
            return True
    return False
