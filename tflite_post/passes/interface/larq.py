"""Packed outputs for Larq models."""

from tflite_post.errors import RequestError
from tflite_post.ir import DType, Model, Op
from tflite_post.ir.ports import Port, ports
from tflite_post.ops import larq

_OPTION = "--strip-lce-dequantize"


def strip_lce_dequantize(model: Model) -> list[str]:
    """Let each output that LceDequantize gives be the packed words before it."""
    notes, has_stripped = [], False
    for port in ports(model, "output"):
        if not (ops := _unpacking(port)):
            continue
        obstacle = _obstacle(port, ops)
        notes.append(f"The {port} stays unpacked: {obstacle}." if obstacle else _strip(port, ops))
        has_stripped |= not obstacle
    if not has_stripped:
        refusal = f"{_OPTION} found no output that only LceDequantize gives."
        raise RequestError(" ".join([refusal, *notes]))
    return notes


def _unpacking(port: Port) -> list[Op]:
    """The LceDequantize that gives an output, and a DEQUANTIZE after it if there is one."""
    tensor = port.tensor
    ops: list[Op] = []
    for kind in ("DEQUANTIZE", larq.DEQUANTIZE):
        op = tensor.producer
        if op and op.kind == kind and not op.is_opaque:
            tensor, ops = op.input(0), [op, *ops]
    return ops if ops and ops[0].kind == larq.DEQUANTIZE else []


def _obstacle(port: Port, ops: list[Op]) -> str | None:
    packed = ops[0].input(0)
    if any(len(op.out.readers) > 1 for op in ops):
        return "another op reads the unpacked values"
    if packed.producer is None or port.graph in packed.readers:
        return "its packed words are a constant, an input or another output"
    return None


def _strip(port: Port, ops: list[Op]) -> str:
    packed, edge = ops[0].input(0), port.tensor
    channels = ops[0].out.stored_shape[-1]
    for op in ops:
        port.graph.remove(op)
    edge.dtype, edge.quant, edge.extras = DType.INT32, None, packed.extras
    edge.shape, edge.declared, edge.origin = packed.shape, packed.declared, packed.origin
    port.graph.substitute({packed: edge})
    return (
        f"The {port} now packs its {channels} channels into int32 words: channel c is bit "
        "c % 32 of word c // 32, and a set bit stands for -1."
    )
