"""The types of inputs and outputs.

The tensor at the boundary stays the same object, so its name, its place and its signature keys
stay too. It keeps the grid of values that the model computes on, so results stay the same.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tflite_post.analysis.versions import required_version
from tflite_post.edits.ports import SIDES, Port, Side, named, ports
from tflite_post.errors import RequestError
from tflite_post.ir import DType, Graph, Model, Op, Quant, Tensor, TensorExtras

IO_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16)
_EIGHT_BITS = {DType.INT8, DType.UINT8}


class TypeRequest(NamedTuple):
    """For the inputs or for the outputs."""

    blanket: DType | None
    by_name: Mapping[str, DType]


class _StaysError(Exception):
    """Why a port cannot take another type."""


def set_io_types(
    model: Model, requests: Mapping[Side, TypeRequest], strip: bool, frozen: str | None
) -> list[str]:
    """Returns what the report should say. `frozen` is why nothing may change, if it may not."""
    notes, stripped = [], False
    called = {callee for op in model.ops() for callee in op.options.graphs}
    for side in SIDES:
        request, candidates = requests[side], ports(model, side)
        by_name = {
            port: dtype
            for name, dtype in request.by_name.items()
            for port in named(candidates, name, side)
        }
        for port in candidates:
            dtype, before = by_name.get(port, request.blanket), port.tensor.dtype
            if dtype is before or (dtype is None and not strip):
                continue
            try:
                if frozen or port.graph in called:
                    raise _StaysError(frozen or "another op calls its graph")
                _retype(port, dtype)
            except _StaysError as reason:
                if port in by_name:
                    raise RequestError(
                        f"the {port} cannot become {by_name[port].label}: {reason}."
                    ) from None
                if dtype is not None or before is DType.FLOAT32:
                    notes.append(f"The {port} stays {before.label}: {reason}.")
            stripped |= dtype is None and port.tensor.dtype is not before

    present = {port.tensor.dtype for side in SIDES for port in ports(model, side)}
    for side, request in requests.items():
        if request.blanket is not None and request.blanket not in present:
            raise RequestError(
                f"no {side} can become {request.blanket.label}. {' '.join(notes[:2])}"
            )
    if strip and not stripped:
        if not any(t.is_quantized for op in model.ops() for t in op.outputs):
            return ["There is nothing to strip: the model computes in no quantized type."]
        notes.insert(0, "There is nothing to strip: no input or output is converted at the edge.")
    return notes


def _retype(port: Port, dtype: DType | None) -> None:
    """Without `dtype`, to the type that the model computes in."""
    graph, edge = port.graph, port.tensor
    if edge in graph.inputs and edge in graph.outputs:
        raise _StaysError("it is both an input and an output")
    if not edge.readers:
        raise _StaysError("nothing reads it")
    is_input = port.side == "input"
    cores, adaptors = _behind_input(edge, dtype) if is_input else _behind_output(edge)
    core = cores[0]
    if not _is_convertible(core) and not (adaptors and core.dtype is dtype):
        raise _StaysError(_why_not(port, core))

    # A requantize at the edge has to stay, but can itself take the other 8-bit type.
    neighbours = [*core.readers] if is_input else [core.producer]
    requantizers = [
        op
        for op in neighbours
        if isinstance(op, Op) and _is_requantize(op) and core.dtype in _EIGHT_BITS
    ]
    can_absorb = (
        len(cores) == 1
        and len(requantizers) == len(neighbours)
        and (is_input or len(core.readers) == 1)
    )
    if dtype is None:
        beyond = {(op.out if is_input else op.input(0)).dtype for op in requantizers}
        dtype = (
            beyond.pop() if can_absorb and len(beyond) == 1 and beyond < _EIGHT_BITS else core.dtype
        )
    if dtype is edge.dtype:
        return

    if core is edge or (not is_input and len(edge.readers) > 1):
        inner = edge.like(edge.shape)
        inner.declared = edge.declared
        graph.substitute(edge, inner)
        cores, adaptors = ([inner], []) if core is edge else (cores, [])
    quant = _regrid(core, dtype)
    if core.dtype is DType.FLOAT32:
        edge.origin = core.origin  # the DEQUANTIZE is the caller's now
    edge.dtype, edge.quant, edge.extras = dtype, quant, TensorExtras()
    is_direct = edge.encoding == cores[0].encoding or (can_absorb and dtype in _EIGHT_BITS)
    (_attach_input if is_input else _attach_output)(graph, edge, cores, adaptors, is_direct)
    for op in (*(op for op in edge.readers if isinstance(op, Op)), edge.producer):
        if op and op.kind == "QUANTIZE":
            op.version = max(op.version, required_version(op))
    graph.sort()


def _behind_input(edge: Tensor, wanted: DType | None) -> tuple[list[Tensor], list[Op]]:
    """The tensors that the model computes on, and the adaptors that lead to them."""
    cores, adaptors = [edge], list[Op]()
    while readers := [reader for core in cores for reader in core.readers]:
        ops = [op for op in readers if isinstance(op, Op) and not op.is_opaque]
        if len(ops) < len(readers) or len({(op.kind, op.out.encoding) for op in ops}) > 1:
            break
        op, is_first = ops[0], not adaptors
        quantizes = (
            op.kind == "QUANTIZE" and edge.dtype is DType.FLOAT32 and _is_convertible(op.out)
        )
        dequantizes = op.kind == "DEQUANTIZE" and wanted is DType.FLOAT32
        if not (_is_shim(op) or (is_first and (quantizes or dequantizes))):
            break
        cores, adaptors = [op.out for op in ops], adaptors + ops
    return cores, adaptors


def _behind_output(edge: Tensor) -> tuple[list[Tensor], list[Op]]:
    core, adaptors = edge, []
    while (op := core.producer) and not op.is_opaque and not op.input(0).is_constant:
        if not (_is_shim(op) or (op.kind == "DEQUANTIZE" and _is_convertible(op.input(0)))):
            break
        core = op.input(0)
        adaptors.append(op)
    return [core], adaptors


def _attach_input(
    graph: Graph, edge: Tensor, cores: list[Tensor], adaptors: list[Op], is_direct: bool
) -> None:
    for op in adaptors:
        graph.remove(op)
    for core in cores:
        if is_direct and graph not in core.readers:
            graph.redirect(core, edge)
        else:
            graph.add(_converter(edge, core), rank=-1)


def _attach_output(
    graph: Graph, edge: Tensor, cores: list[Tensor], adaptors: list[Op], is_direct: bool
) -> None:
    for op in adaptors:
        if op.out is edge or not op.out.readers:
            graph.remove(op)
    (core,) = cores
    if is_direct and core.producer and graph not in core.readers:
        graph.substitute(core, edge)
    else:
        graph.add(_converter(core, edge), rank=1 << 32)


def _converter(source: Tensor, target: Tensor) -> Op:
    op = Op("DEQUANTIZE" if target.dtype is DType.FLOAT32 else "QUANTIZE", [source], [target])
    op.version = required_version(op)
    return op


def _is_convertible(tensor: Tensor) -> bool:
    quant = tensor.quant
    return (
        tensor.dtype in IO_TYPES[1:]
        and quant is not None
        and not quant.per_channel
        and quant.scale > 0
    )


def _is_requantize(op: Op) -> bool:
    return (
        op.kind == "QUANTIZE"
        and not op.is_opaque
        and _is_convertible(op.input(0))
        and _is_convertible(op.out)
    )


def _is_shim(op: Op) -> bool:
    """Whether an op only moves between int8 and uint8."""
    if not _is_requantize(op) or {op.input(0).dtype, op.out.dtype} != _EIGHT_BITS:
        return False
    return _regrid(op.input(0), op.out.dtype) == op.out.quant


def _regrid(core: Tensor, dtype: DType) -> Quant | None:
    """The quantization with which `dtype` covers the values of `core`."""
    if dtype is DType.FLOAT32 or core.quant is None:
        return None
    if dtype is core.dtype:
        return core.quant
    if dtype is DType.INT16:  # whose zero point must be 0, so it spans 255 steps either way
        return Quant.of(core.quant.scale / 128)
    if core.dtype is DType.INT16:
        return Quant.of(core.quant.scale * 256, 128 * (dtype is DType.UINT8))
    return Quant.of(
        core.quant.scale, core.quant.zero_point + (128 if dtype is DType.UINT8 else -128)
    )


def _why_not(port: Port, core: Tensor) -> str:
    if core.dtype is not DType.FLOAT32:
        return "it has no single scale and zero point"
    if port.side == "output":
        return f"{core.producer.label if core.producer else 'the model'} gives it as float"
    readers = [op.label for op in core.readers if isinstance(op, Op) and op.kind != "QUANTIZE"]
    return f"{readers[0]} reads it as float" if readers else "it is quantized in more than one way"
