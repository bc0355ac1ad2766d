"""Which ops do more than compute their outputs from their inputs."""

from tflite_post.format.leaves import OP_CODES
from tflite_post.ir import DType, Op
from tflite_post.ops.kinds import IMPURE
from tflite_post.ops.opdef import OPS

_PURE = {*OP_CODES, *OPS} - IMPURE
_HANDLES = (DType.RESOURCE, DType.VARIANT)


def is_pure(op: Op) -> bool:
    """Whether an op may be folded, merged, moved or dropped. An unknown one may not."""
    return op.kind in _PURE and bool(op.outputs) and not (op.options.graphs or touches_state(op))


def touches_state(op: Op) -> bool:
    for tensor in op.inputs + op.outputs:
        if tensor is not None and (tensor.is_variable or tensor.dtype in _HANDLES):
            return True
    return False
