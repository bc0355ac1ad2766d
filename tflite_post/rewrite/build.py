"""Making new ops. They belong to no graph until the engine accepts them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tflite_post.analysis.inference import infer
from tflite_post.analysis.weights import Weight
from tflite_post.format.leaves import default_options
from tflite_post.ir import NO_OPTIONS, Array, DType, Op, Options, Shape, Tensor
from tflite_post.ops import definition
from tflite_post.ops.kinds import data_position
from tflite_post.rewrite.guards import known, require

Operand: TypeAlias = Tensor | Array | Sequence[int] | Sequence[Sequence[int]] | int | None
"""An array becomes a constant as it is, and plain integers become an int32 one."""


def as_tensor(operand: Operand) -> Tensor | None:
    if operand is None or isinstance(operand, Tensor):
        return operand
    is_typed = isinstance(operand, np.ndarray | np.generic)
    require(is_typed or np.max(operand, initial=0) < 2**31, "a size does not fit in 32 bits")
    return Tensor.constant(np.asarray(operand, None if is_typed else np.int32))


def options_for(kind: str, **fields: Any) -> Options:
    table = definition(kind).options
    return (default_options(table) if table else NO_OPTIONS).replace(**fields)


def emit(
    kind: str, *operands: Operand, like: Tensor | DType | None = None, **options: Any
) -> Tensor:
    """The result of a new builtin op. Its type is that of `like`, or else that of the data."""
    return emit_many(1, kind, *operands, like=like, **options)[0]


def emit_many(
    count: int, kind: str, *operands: Operand, like: Tensor | DType | None = None, **options: Any
) -> list[Tensor]:
    op = Op(kind, [*map(as_tensor, operands)], (), options_for(kind, **options))
    like = op.input(data_position(kind)) if like is None else like
    op.outputs = [
        Tensor(like, None) if isinstance(like, DType) else like.like() for _ in range(count)
    ]
    return finish(op).outputs


def redo(
    op: Op, inputs: Mapping[int, Operand] | None = None, like: Tensor | None = None, **options: Any
) -> Tensor:
    """The (first) result of a copy of `op`, with some inputs, by position, and options changed."""
    operands = dict(enumerate(op.inputs)) | {
        at: as_tensor(new) for at, new in (inputs or {}).items()
    }
    changed = op.options
    if options and not changed.table:  # every field was taken as zero
        zeros = {field: value and 0 for field, value in options_for(op.kind).fields.items()}
        changed = options_for(op.kind, **zeros)
    outputs = [(like or tensor).like() for tensor in op.outputs]
    return finish(op.replace(list(operands.values()), outputs, changed.replace(**options))).out


def finish(op: Op) -> Op:
    """Tie a new op to its new outputs, and find their shapes."""
    if op.kind == "RESHAPE" and op.options.get("new_shape") is None:
        op.options = NO_OPTIONS  # old releases refuse the table without that vector
    for tensor in op.outputs:
        tensor.producer = op
    fault = infer(op)
    require(fault is None, f"the new {op.label} would be malformed: {fault}")
    return op


def can_spell(shape: Shape | None) -> bool:
    """Whether RESHAPE can be given this shape as a constant."""
    return shape is not None and shape.count(-1) <= 1 and 0 not in shape


def reshape(x: Tensor, shape: Shape | None) -> Tensor:
    """`x` in another shape, by a new op only if one is needed."""
    require(can_spell(shape), "the shape has several dynamic sizes")
    return x if x.shape == shape else emit("RESHAPE", x, known(shape, "the rank is unknown"))


def constant_value(tensor: Tensor) -> Array | None:
    """The real numbers of a constant, also of one that is kept small behind a DEQUANTIZE."""
    weight = Weight.of(tensor)
    return weight.real if weight else None
