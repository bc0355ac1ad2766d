"""How much work an op does."""

import math

from tflite_post.ir import Op, Tensor
from tflite_post.ops import kinds


def elements(tensor: Tensor) -> int:
    return abs(math.prod(tensor.sizes))


def multiply_accumulates(op: Op) -> int:
    """Of convolutions and matrix products, with dynamic sizes at their placeholders."""
    if op.kind not in kinds.LINEAR and op.kind != "BATCH_MATMUL":
        return 0
    x, weights = op.optional_input(kinds.data_position(op.kind)), op.optional_input(1)
    if not (x and x.shape and weights and op.outputs and op.out.shape):
        return 0
    if op.kind == "BATCH_MATMUL":
        return elements(op.out) * abs(x.shape[-2:][0 if op.options.get("adj_x") else -1])
    # Each output position uses every weight once; if transposed, each input position does.
    side = x if op.kind in kinds.TRANSPOSED else op.out
    return elements(side) // (abs((side.shape or (1,))[-1]) or 1) * elements(weights)
