"""Packed outputs for Larq models."""

from __future__ import annotations

from tflite_post.analysis import larq
from tflite_post.edits.ports import ports
from tflite_post.errors import RequestError
from tflite_post.ir import DType, Model


def strip_lce_dequantize(model: Model) -> list[str]:
    """Let each output that LceDequantize gives be the packed words before it."""
    notes = []
    for port in ports(model, "output"):
        graph, edge = port.graph, port.tensor
        ops = [op for op in [edge.producer] if op]
        if ops and ops[0].kind == "DEQUANTIZE" and (before := ops[0].input(0).producer):
            ops.append(before)
        if not ops or ops[-1].kind != larq.DEQUANTIZE or any(len(op.out.readers) > 1 for op in ops):
            continue
        packed, channels = ops[-1].input(0), edge.stored_shape[-1]
        if packed.producer is None or graph in packed.readers:
            continue
        for op in ops:
            graph.remove(op)
        edge.dtype, edge.quant, edge.origin = DType.INT32, None, packed.origin
        edge.shape, edge.declared = packed.shape, packed.declared
        graph.substitute(packed, edge)
        notes.append(
            f"The {port} now packs its {channels} channels into int32 words: channel c is bit "
            "c % 32 of word c // 32, and a set bit stands for -1."
        )
    if not notes:
        raise RequestError("--strip-lce-dequantize found no output that only LceDequantize gives.")
    return notes
