"""Select-TF ops. One is enough to need a large extra runtime."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tflite_post.analysis import flex, kinds
from tflite_post.analysis.operands import ints
from tflite_post.ir import DType, Graph, Op, Tensor, is_static
from tflite_post.rewrite import (
    DeclinedError,
    Fidelity,
    Proposal,
    Refusal,
    emit,
    graph_pass,
    known,
    redo,
    require,
)
from tflite_post.rewrite.build import can_spell
from tflite_post.runtime.flex_kernels import list_difference

_CAST_RESULTS = (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)


@graph_pass(Fidelity.ROUNDING)
def lower_flex_ops(graph: Graph) -> Iterator[Proposal | Refusal]:
    """FlexSub  =>  SUB

    Arithmetic, comparisons, activations and ops that move data, where the builtin op has the
    types, shapes and attributes. FlexIdentity goes, and FlexListDiff of constants folds. It is
    exact, except for sums and for functions such as exp.
    """
    for op in [op for op in graph.ops if op.kind.startswith(flex.PREFIX)]:
        try:
            if op in graph.ops:
                yield _lowered(op)
        except DeclinedError as reason:
            yield Refusal(op, str(reason))


def _lowered(op: Op) -> Proposal:
    require(op.kind in flex.SHAPE_RULES and op.kind != flex.ERF, f"no builtin op equals {op.label}")
    if op.kind in flex.EQUIVALENTS:
        return _as_builtin(op, flex.EQUIVALENTS[op.kind])
    require(not op.is_opaque, "the shape of its input is unknown")
    values = _list_difference(op) if op.kind == flex.LIST_DIFF else [_passed_on(op)]
    return Proposal(op, dict(zip(op.outputs, values, strict=True)), is_exact=True)


def _passed_on(op: Op) -> Tensor:
    """A copy has to stay between an input or output of the model and another output."""
    x = op.input(0)
    is_end = x.producer is None or any(isinstance(reader, Graph) for reader in x.readers)
    if not (is_end and any(isinstance(reader, Graph) for reader in op.out.readers)):
        return x
    require(x.dtype.is_plain and can_spell(x.shape), "no builtin op can copy it to the output")
    return emit("RESHAPE", x, x.shape)


def _list_difference(op: Op) -> list[Tensor]:
    x, y = (known(tensor.value, "its inputs are computed") for tensor in op.operands)
    results = zip(op.outputs, list_difference(x, y), strict=True)
    values = [value.astype(tensor.dtype.numpy) for tensor, value in results]
    require(values[0].size, "a file cannot hold an empty constant")
    return list(map(Tensor.constant, values))


def _as_builtin(op: Op, equivalent: flex.Equivalent) -> Proposal:
    try:
        builtin = flex.as_builtin(op)
    except ValueError as reason:
        raise DeclinedError(str(reason)) from None
    require(not op.is_opaque, "the shape of an input is unknown")
    kind, x = builtin.kind, builtin.input(kinds.data_position(builtin.kind))
    require(x.dtype.label in equivalent.types.split(), f"{kind} does not take {x.dtype.label}")
    require(not any(tensor.quant for tensor in (*op.operands, op.out)), "it has quantized tensors")
    require(
        kind != "CAST" or op.out.dtype in _CAST_RESULTS, "runtimes disagree on what does not fit"
    )
    require(not builtin.options.get("batch_dims"), "it has batch dimensions")

    shapes = {tensor.shape for tensor in builtin.operands}
    is_flat = kind in kinds.BINARY and len(shapes) == 1 and is_static(x.shape)
    rank = max(len(tensor.shape or ()) for tensor in (*builtin.operands, op.out))
    require(
        is_flat or rank <= equivalent.most_axes, f"{kind} takes {equivalent.most_axes} axes at most"
    )
    inputs = {at: _as_int32(builtin.input(at)) for at in equivalent.indexes}
    is_exact = equivalent.is_exact or not x.dtype.is_float
    return Proposal(op, {op.out: redo(builtin, inputs)}, is_exact)


def _as_int32(tensor: Tensor) -> Tensor:
    if tensor.dtype is DType.INT32:
        return tensor
    values = known(ints(tensor), "the builtin op takes no computed int64 indexes")
    fitting = np.clip(values, *DType.INT32.limits).astype(np.int32)
    return Tensor.constant(fitting.reshape(tensor.shape or ()))
