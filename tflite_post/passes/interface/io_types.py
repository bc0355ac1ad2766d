"""The types of inputs and outputs.

    input:   edge -> adaptors -> cores -> the model
    output:  the model -> core -> adaptors -> edge

The edge is the tensor that callers see, a core is what the model computes on, and adaptors only
convert between the two. To change a type, the adaptors go and the edge is connected anew. It
stays the same object, so its name, place and signature keys stay too, and it takes the core's
grid of values, so results stay the same.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from tflite_post.errors import RequestError
from tflite_post.ir import DType, Graph, Model, Op, Quant, Tensor, TensorExtras, is_static
from tflite_post.ir.ports import SIDES, Port, Side, named, ports
from tflite_post.ops.versions import required_version
from tflite_post.request import IO_TYPES, TypeRequest
from tflite_post.targets.micro.kernels import runs_on_micro

_EIGHT_BITS = {DType.INT8, DType.UINT8}
_RANKS: dict[Side, int] = {"input": -1, "output": 1 << 32}  # before all ops, or after


class _StaysError(Exception):
    """Why a port cannot take another type."""


def set_io_types(
    model: Model, requests: Mapping[Side, TypeRequest], strip: bool, frozen: str | None
) -> list[str]:
    """Returns what the report should say. `frozen` is why nothing may change, if it may not."""
    notes: dict[Side, list[str]] = {side: [] for side in SIDES}
    to_strip: dict[Port, DType] = {}
    for port, dtype, is_named in _wishes(model, requests, strip):
        before = port.tensor.dtype
        if dtype is None:
            to_strip[port] = before
        try:
            if frozen or port.is_called:
                raise _StaysError(frozen or "another op calls its graph")
            notes[port.side] += _retype(port, dtype)
        except _StaysError as reason:
            if dtype is not None and is_named:
                raise RequestError(f"the {port} cannot become {dtype.label}: {reason}.") from None
            if dtype is not None or before is DType.FLOAT32:
                notes[port.side].append(f"The {port} stays {before.label}: {reason}.")

    for side in SIDES:
        _require_somewhere(model, side, requests[side].blanket, notes[side])
    said = [*notes["input"], *notes["output"]]
    if to_strip and all(port.tensor.dtype is before for port, before in to_strip.items()):
        if _is_all_float(model):
            return ["There is nothing to strip: the model computes in no quantized type."]
        said.insert(0, "There is nothing to strip: no conversion at the edge can go.")
    return said


def _wishes(
    model: Model, requests: Mapping[Side, TypeRequest], strip: bool
) -> Iterator[tuple[Port, DType | None, bool]]:
    """Each port to change, its new type or None to strip it, and whether it was named."""
    for side in SIDES:
        request, candidates = requests[side], ports(model, side)
        by_name: dict[Port, DType] = {}
        for name, dtype in request.by_name.items():
            for port in named(candidates, name, side):
                if by_name.setdefault(port, dtype) is not dtype:
                    raise RequestError(f"the {port} is given two types, under two of its names.")
        for port in candidates:
            wanted = by_name.get(port, request.blanket)
            if wanted is not port.tensor.dtype and (strip or wanted is not None):
                yield port, wanted, port in by_name


def _require_somewhere(model: Model, side: Side, dtype: DType | None, notes: list[str]) -> None:
    """A blanket request fails only if no input or output at all ends with its type."""
    present = {port.tensor.dtype for either in SIDES for port in ports(model, either)}
    if dtype is not None and dtype not in present:
        reasons = " ".join(notes[:2]) or f"There is no {side} left to take it."
        if notes and _is_all_float(model):
            reasons += " A float model has no scale to take: quantize it in the converter."
        raise RequestError(f"no {side} can become {dtype.label}. {reasons}")


def _is_all_float(model: Model) -> bool:
    return not any(tensor.is_quantized for op in model.ops() for tensor in op.outputs)


class _Boundary(NamedTuple):
    """What lies between an edge and the model. Without adaptors, the edge is its own core."""

    cores: list[Tensor]  # all of one encoding
    adaptors: list[Op]  # from the edge inwards
    beyond: set[DType]  # where only requantizes touch the cores, the types at their far end

    @property
    def computing_type(self) -> DType:
        types = self.beyond if len(self.beyond) == 1 else set()
        return next(iter(types & _EIGHT_BITS), self.cores[0].dtype)


def _retype(port: Port, wanted: DType | None) -> list[str]:
    """Without `wanted`, to the type that the model computes in. Returns notes on what it costs."""
    graph, edge = port.graph, port.tensor
    boundary = _boundary(port, wanted)
    dtype = boundary.computing_type if wanted is None else wanted
    if dtype is edge.dtype:
        return []

    cores = _detach(port, boundary)
    core = cores[0]
    narrows = core.dtype is DType.INT16 and dtype in _EIGHT_BITS
    if core.dtype is DType.FLOAT32 or (narrows and port.side == "output" and boundary.adaptors):
        edge.origin = core.origin  # it now stands for the core, and is checked against that
    edge.dtype, edge.quant, edge.extras = dtype, _regrid(core, dtype), TensorExtras()
    # A requantize at the edge has to stay, but can itself take the other 8-bit type.
    absorbs = bool(boundary.beyond) and dtype in _EIGHT_BITS
    absorbs = absorbs and all(_have_kernels(graph, dtype, far) for far in boundary.beyond)
    for core in cores:
        _attach(port, core, can_merge=absorbs or edge.encoding == core.encoding)
    graph.sort()
    if narrows:
        return [f"The {port} is int16 inside the model, so {dtype.label} is 256 times as coarse."]
    return []


def _boundary(port: Port, wanted: DType | None) -> _Boundary:
    graph, edge = port.graph, port.tensor
    if edge in graph.inputs and edge in graph.outputs:
        raise _StaysError("it is both an input and an output")
    if not edge.readers:
        raise _StaysError("nothing reads it")
    if edge.is_constant or edge.is_variable:
        raise _StaysError(f"it is a {'constant' if edge.is_constant else 'variable'}")
    if port.side == "output":
        boundary = _behind_output(edge)
    elif wanted is DType.FLOAT32 and (dequantizes := _sole_dequantizes(port)):
        return _Boundary([op.out for op in dequantizes], dequantizes, set())
    else:
        boundary = _behind_input(edge)
    if not _has_grid(boundary.cores[0]):
        raise _StaysError(_why_no_grid(port))
    return boundary


def _sole_dequantizes(port: Port) -> list[Op]:
    """The readers of an input, if they all make it float for the model's own use."""
    ops = _converting_readers([port.tensor])
    fits = all(op.kind == "DEQUANTIZE" and port.graph not in op.out.readers for op in ops)
    return ops if fits else []


def _behind_input(edge: Tensor) -> _Boundary:
    cores, adaptors = [edge], list[Op]()
    while ops := _converting_readers(cores):
        if len({op.out.encoding for op in ops}) > 1 or not _adapts(cores[0], ops[0].out):
            break
        cores, adaptors = [op.out for op in ops], adaptors + ops
    return _Boundary(cores, adaptors, _requantized(cores[0], [op.out for op in ops]))


def _behind_output(edge: Tensor) -> _Boundary:
    chain, adaptors = [edge], list[Op]()
    while (op := chain[-1].producer) and _converts(op) and _adapts(op.out, op.input(0)):
        chain.append(op.input(0))
        adaptors.append(op)
    is_private = all(len(tensor.readers) == 1 for tensor in chain)
    sources = [op.input(0)] if op and _converts(op) and is_private else []
    return _Boundary(chain[-1:], adaptors, _requantized(chain[-1], sources))


def _requantized(core: Tensor, far_ends: list[Tensor]) -> set[DType]:
    fits = core.dtype in _EIGHT_BITS and all(map(_has_grid, far_ends))
    return {tensor.dtype for tensor in far_ends if fits}


def _converting_readers(tensors: list[Tensor]) -> list[Op]:
    """All readers of `tensors`, or none if one of them does more than convert."""
    readers = [reader for tensor in tensors for reader in tensor.readers]
    ops = [op for op in readers if isinstance(op, Op) and _converts(op)]
    return ops if len(ops) == len(readers) else []


def _converts(op: Op) -> bool:
    """Shapes do not matter here, so it may be an op that is opaque to rules."""
    if op.kind not in ("QUANTIZE", "DEQUANTIZE"):
        return False
    is_unary = len(op.inputs) == len(op.operands) == len(op.outputs) == 1
    return is_unary and not any(t.is_constant or t.is_variable for t in (op.input(0), op.out))


def _adapts(outer: Tensor, inner: Tensor) -> bool:
    """Whether `outer` holds the very values of `inner`, in another type."""
    if not _has_grid(inner) or outer.dtype not in IO_TYPES or outer.dtype is inner.dtype:
        return False
    is_wide_enough = outer.dtype.bits >= inner.dtype.bits
    return is_wide_enough and outer.encoding == (outer.dtype, _regrid(inner, outer.dtype))


def _detach(port: Port, boundary: _Boundary) -> list[Tensor]:
    """Part the edge from all ops, and return the cores."""
    graph, edge = port.graph, port.tensor
    if is_static(edge.shape) and edge.stored_shape != edge.shape:
        edge.declared = None  # a stale shape must not pass to the op that now writes the edge
    inner = edge.like(edge.shape)  # for the ops that go on using the old type
    inner.declared = edge.declared
    graph.substitute({edge: inner})
    for op in boundary.adaptors:
        if port.side == "input" or not op.out.readers:
            graph.remove(op)
    return boundary.cores if boundary.adaptors else [inner]


def _attach(port: Port, core: Tensor, can_merge: bool) -> None:
    """Let the edge take the core's place, or else convert between them."""
    graph, edge = port.graph, port.tensor
    if can_merge and core not in (*graph.inputs, *graph.outputs):
        graph.substitute({core: edge})
        for op in (*edge.readers, edge.producer):
            if isinstance(op, Op) and op.kind == "QUANTIZE" and _converts(op):
                op.version = max(op.version, required_version(op))
        return
    path = [edge, core] if port.side == "input" else [core, edge]
    if path[1].dtype is not DType.FLOAT32 and not _have_kernels(graph, edge.dtype, core.dtype):
        unsigned = edge if edge.dtype is DType.UINT8 else core
        path.insert(1, Tensor(DType.INT8, core.shape, _regrid(unsigned, DType.INT8)))
        path[1].declared = core.declared
    for source, target in pairwise(path):
        op = Op("DEQUANTIZE" if target.dtype is DType.FLOAT32 else "QUANTIZE", [source], [target])
        op.version = required_version(op)
        graph.add(op, _RANKS[port.side])


def _have_kernels(graph: Graph, *pair: DType) -> bool:
    """Whether one QUANTIZE joins two types wherever `graph` runs. If not, two do, through int8.

    TFLite Micro pairs uint8 with int8 alone, and LiteRT cannot go from int16 to uint8.
    """
    if DType.UINT8 not in pair or DType.INT8 in pair:
        return True
    suits_micro = all(op.is_custom or runs_on_micro(op) for op in graph.ops)
    return DType.INT16 not in pair and not suits_micro


def _has_grid(tensor: Tensor) -> bool:
    """Whether it has an integer type of ours, with one scale and zero point."""
    quant = tensor.quant
    if quant is None or not tensor.is_quantized or tensor.dtype not in IO_TYPES:
        return False
    return not quant.per_channel and quant.scale > 0


def _regrid(core: Tensor, dtype: DType) -> Quant | None:
    """The quantization with which `dtype` covers the values of `core`."""
    quant = core.quant
    if dtype is DType.FLOAT32 or quant is None:
        return None
    if dtype is core.dtype:
        return quant
    if dtype is DType.INT16:  # finer steps would only round each input twice
        return Quant.of(quant.scale)
    if core.dtype is DType.INT16:
        return Quant.of(quant.scale * 256, 128 if dtype is DType.UINT8 else 0)
    return Quant.of(quant.scale, quant.zero_point + (128 if dtype is DType.UINT8 else -128))


def _why_no_grid(port: Port) -> str:
    edge = port.tensor
    if edge.dtype is not DType.FLOAT32:
        if edge.dtype not in IO_TYPES:
            return "only float32 and quantized int8, uint8 and int16 can be converted"
        return "it has no single scale and zero point"
    if port.side == "output":
        if not (op := edge.producer) or not _converts(op):
            return f"{op.label if op else 'the model'} gives it as float"
        return f"it comes from {op.input(0).dtype.label} without a single scale and zero point"
    for reader in edge.readers:
        if isinstance(reader, Op) and reader.kind != "QUANTIZE":
            return f"{reader.label} reads it as float"
    if len(edge.readers) > 1:
        return "it is quantized in more than one way"
    return "it is not quantized to int8, uint8 or int16 with a single scale and zero point"
