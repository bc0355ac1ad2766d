"""Transposes next to each other, or next to an op that can do them for free."""

from collections.abc import Sequence

from tflite_post.ir import DType, Tensor
from tflite_post.rewrite import Fidelity, emit, redo, require, require_unshared, rule
from tflite_post.views import MatMul, Transpose


class MatrixTranspose(Transpose):
    """Swaps the last two axes, and no others."""

    def parse(self) -> bool:
        rank = self.x.rank
        return super().parse() and self.order == (*range(rank - 2), rank - 1, rank - 2)


def transposed(x: Tensor, perm: Sequence[int]) -> Tensor:
    """By one op at most, which takes in a transpose that `x` comes from."""
    if previous := Transpose.behind(x):
        x, perm = previous.x, [previous.order[axis] for axis in perm]
    return x if list(perm) == sorted(perm) else emit("TRANSPOSE", x, perm)


@rule(Fidelity.EXACT)
def merge_transposes(first: Transpose, second: Transpose) -> Tensor:
    """transpose -> transpose  =>  one transpose, or none"""
    return transposed(first.out, second.order)


@rule(Fidelity.EXACT)
def transpose_into_matmul(transpose: MatrixTranspose, matmul: MatMul) -> Tensor:
    """batch_matmul(a, transpose(b))  =>  batch_matmul[adj_y](a, b)"""
    require_unshared(transpose.out)
    a, b = matmul.op.operands
    require(a.dtype is b.dtype, "the kernel quantizes its input on the fly")
    inputs, flags = {}, {}
    for at, flag in enumerate(("adj_x", "adj_y")):
        if matmul.op.input(at) is transpose.out:
            inputs[at], flags[flag] = transpose.x, not matmul.op.options[flag]
    return redo(matmul.op, inputs, None, **flags)


@rule(Fidelity.ROUNDING)
def transpose_after_matmul(matmul: MatMul, transpose: MatrixTranspose) -> Tensor | None:
    """transpose(batch_matmul(a, b))  =>  batch_matmul[adj_x, adj_y](b, a)"""
    (a, b), options = matmul.op.operands, matmul.op.options
    if not a.dtype is b.dtype is DType.FLOAT32 or a.is_constant or b.is_constant:
        return None
    require_unshared(matmul.out)
    return redo(matmul.op, {0: b, 1: a}, adj_x=not options["adj_y"], adj_y=not options["adj_x"])
