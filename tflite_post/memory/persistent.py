"""The part of the arena that lasts: TFLite Micro's records of tensors and ops.

The sizes are those of its reference kernels on a 64-bit machine.
"""

from __future__ import annotations

from collections.abc import Iterable

from tflite_post.analysis.kinds import LINEAR
from tflite_post.ir import Op
from tflite_post.memory.lifetimes import aligned

INTERPRETER, TENSOR = 712, 24
_USUAL, _LINEAR, _PER_CHANNEL = 136, 176, 8
_BY_KIND = {
    **dict.fromkeys(("SLICE", "TRANSPOSE"), 64),
    **dict.fromkeys(("HARD_SWISH", "RELU", "RELU6", "RESHAPE"), 100),
    "CONCATENATION": 152,
    "MUL": 116,
    "PAD": 128,
}


def op_bytes(op: Op) -> int:
    if op.kind not in LINEAR or not op.outputs:
        return _BY_KIND.get(op.kind, _USUAL)
    weights = op.optional_input(1)
    is_per_channel = op.kind != "FULLY_CONNECTED" or bool(
        weights and weights.quant and weights.quant.per_channel
    )
    return _LINEAR + _PER_CHANNEL * abs((op.out.shape or (0,))[-1]) * is_per_channel


def persistent_bytes(ops: Iterable[Op]) -> int:
    ops = list(ops)
    tensors = {tensor for op in ops for tensor in (*op.operands, *op.outputs)}
    state = sum(aligned(tensor.nbytes) for tensor in tensors if tensor.is_variable)
    handles = {
        op.input(0): op.input(1).nbytes
        for op in ops
        if op.kind == "ASSIGN_VARIABLE" and len(op.operands) == 2
    }
    return (
        INTERPRETER
        + TENSOR * len(tensors)
        + state
        + sum(handles.values())
        + sum(map(op_bytes, ops))
    )
