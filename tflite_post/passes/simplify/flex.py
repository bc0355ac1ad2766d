"""Select-TF ops. One is enough to need a large extra runtime."""

from collections.abc import Iterator

import numpy as np

from tflite_post.ir import DType, Graph, Op, Tensor, is_static
from tflite_post.ops import flex, kinds
from tflite_post.ops.operands import ints, partial_index
from tflite_post.passes.simplify.spelled_out import Product, as_gelu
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
    rule,
)
from tflite_post.rewrite.build import can_spell
from tflite_post.runtime.flex_kernels import list_difference

_CAST_RESULTS = (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)
# These builtin kernels may make an infinity finite, or drop a NaN. TensorFlow's do not.
_CLAMPING = kinds.ARITHMETIC | kinds.RELUS | kinds.kinds("MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN")
_UNCLEAR = "it is malformed, or the shape of an input is unknown"


@rule(Fidelity.ROUNDING)
def fuse_flex_gelu(product: Product) -> Tensor | None:
    """x / 2 * (1 + FlexErf(x / sqrt(2)))  =>  gelu"""
    found = as_gelu(product, flex.ERF, np.array([np.sqrt(0.5), 0]))
    return emit("GELU", found[0], approximate=False) if found else None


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
            yield Refusal.of(op, reason)


def _lowered(op: Op) -> Proposal:
    if op.kind in flex.EQUIVALENTS:
        return _as_builtin(op, flex.EQUIVALENTS[op.kind])
    require(op.kind in (*flex.IDENTITIES, flex.LIST_DIFF), f"no builtin op equals {op.label}")
    require(not op.is_opaque, _UNCLEAR)
    values = _list_difference(op) if op.kind == flex.LIST_DIFF else [_passed_on(op)]
    return Proposal(op, dict(zip(op.outputs, values, strict=True)), True, keeps_arithmetic=True)


def _passed_on(op: Op) -> Tensor:
    """A copy has to stay between an input or output of the model and another output."""
    x = op.input(0)
    if not _is_output(op.out) or (x.producer and not _is_output(x)):
        return x
    require(x.dtype.is_plain and can_spell(x.shape), "no builtin op can copy it to the output")
    return emit("RESHAPE", x, x.shape)


def _is_output(tensor: Tensor) -> bool:
    return any(isinstance(reader, Graph) for reader in tensor.readers)


def _list_difference(op: Op) -> list[Tensor]:
    require(all(t.dtype.is_plain for t in (*op.operands, *op.outputs)), "it is not on numbers")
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
    require(not op.is_opaque, _UNCLEAR)
    _require_types(builtin, equivalent)
    _require_shapes(builtin, equivalent)
    inputs = {at: _as_int32(builtin, at) for at in equivalent.indexes}
    is_exact = equivalent.is_exact or not op.out.dtype.is_float
    return Proposal(op, {op.out: redo(builtin, inputs)}, is_exact, builtin.kind not in _CLAMPING)


def _require_types(builtin: Op, equivalent: flex.Equivalent) -> None:
    kind, out = builtin.kind, builtin.out
    dtype = builtin.input(kinds.data_position(kind)).dtype.label
    require(dtype in equivalent.types.split(), f"{kind} does not take {dtype}")
    require(not any(t.quant for t in (*builtin.operands, out)), "it has quantized tensors")
    if kind == "CAST":
        require(out.dtype in _CAST_RESULTS, "runtimes disagree on what does not fit")


def _require_shapes(builtin: Op, equivalent: flex.Equivalent) -> None:
    kind, most = builtin.kind, equivalent.most_axes
    shapes = [tensor.dims for tensor in builtin.operands]
    is_flat = len(set(shapes)) == 1 and is_static(shapes[0])
    if not (is_flat and kind in kinds.BINARY):
        ranks = [t.rank for t in (*builtin.operands, builtin.out) if t.shape is not None]
        require(max(ranks) <= most, f"{kind} takes {most} axes at most")
    require(
        not any(0 in tensor.sizes for tensor in builtin.operands),
        "kernels disagree on empty tensors",
    )
    if kind == "ATAN2":
        require(is_flat, "ATAN2 does not broadcast")
    if kind == "RESHAPE":
        require(len(shapes[1]) == 1, "RESHAPE takes its shape only as a vector")
    if kind == "STRIDED_SLICE":
        index = known(partial_index(builtin, len(shapes[0])), "an ellipsis stands for no axis")
        require(len(index) <= most, f"{kind} takes {most} axes at most")


def _as_int32(builtin: Op, position: int) -> Tensor:
    tensor = builtin.input(position)
    if tensor.dtype is DType.INT32:
        return tensor
    values = known(ints(tensor), "the builtin op takes no computed int64 indexes")
    fitting = np.clip(values, *DType.INT32.limits).astype(np.int32)
    is_cut_to_axis = builtin.kind == "STRIDED_SLICE" and position in (1, 2)
    require(is_cut_to_axis or fitting.tolist() == values, "an index does not fit in 32 bits")
    return Tensor.constant(fitting.reshape(tensor.dims))
