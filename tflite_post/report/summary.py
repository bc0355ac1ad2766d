"""A model at a glance, kept apart from the model, which goes on changing."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from tflite_post.ir import Graph, Model
from tflite_post.ir.ports import SIDES, Port, Side, ports
from tflite_post.passes.memory.lifetimes import profile
from tflite_post.report.base import finite


class PortSummary(NamedTuple):
    name: str
    keys: tuple[str, ...]
    signature: str | None
    type: str
    shape: tuple[int, ...] | None
    scale: float | None
    zero_point: int | None

    @classmethod
    def of(cls, port: Port, model: Model) -> PortSummary:
        tensor = port.tensor
        quant = tensor.quant if tensor.is_quantized else None
        signature = next((signature.key for signature in model.signatures_of(port.graph)), None)
        shape = tensor.declared.claim if tensor.declared and tensor.shape is None else tensor.shape
        scale, zero_point = (finite(quant.scale), quant.zero_point) if quant else (None, None)
        return cls(tensor.name, port.keys, signature, tensor.dtype.label, shape, scale, zero_point)

    @property
    def title(self) -> str:
        keys = [key for key in self.keys if key != self.name]
        return f"{self.name} ({', '.join(keys)})" if keys else self.name

    @property
    def quantization(self) -> str:
        return "" if self.scale is None else f"scale {self.scale:.9g}, zero point {self.zero_point}"


class Summary(NamedTuple):
    size: int
    ops: Counter[str]
    ports: dict[Side, list[PortSummary]]

    @classmethod
    def of(cls, model: Model, size: int) -> Summary:
        listed = {
            side: [PortSummary.of(port, model) for port in ports(model, side)] for side in SIDES
        }
        return cls(size, Counter(op.label for op in model.ops()), listed)

    def to_dict(self) -> dict[str, Any]:
        listed = {
            f"{side}s": [
                {
                    **port._asdict(),
                    "keys": list(port.keys),
                    "shape": None if port.shape is None else list(port.shape),
                }
                for port in summaries
            ]
            for side, summaries in self.ports.items()
        }
        return {
            "bytes": self.size,
            "ops": self.ops.total(),
            "ops_by_kind": dict(self.ops.most_common()),
            **listed,
        }

    def port_rows(self, side: Side, before: Summary | None = None) -> list[tuple[str, ...]]:
        """Name, type, shape and quantization. A type that changed shows what it was."""
        was = {(p.signature, p.name): p.type for p in before.ports[side]} if before else {}
        has_several = len({port.signature for port in self.ports[side]}) > 1
        rows: list[tuple[str, ...]] = []
        for port in self.ports[side]:
            old = was.get((port.signature, port.name), port.type)
            title = (
                f"{port.signature}: {port.title}" if has_several and port.signature else port.title
            )
            kind = port.type if old == port.type else f"{old} -> {port.type}"
            rows.append(
                (
                    title,
                    kind,
                    "?" if port.shape is None else str(list(port.shape)),
                    port.quantization,
                )
            )
        return rows


class MemoryCurve(NamedTuple):
    """The bytes that are live at each op of a graph that users call."""

    signature: str
    live: list[int]
    peak: int
    peak_step: int = 0
    peak_op: str = ""

    @classmethod
    def all_of(cls, model: Model) -> list[MemoryCurve]:
        return [cls._of(graph, model) for graph in model.entries]

    @classmethod
    def _of(cls, graph: Graph, model: Model) -> MemoryCurve:
        key = next((signature.key for signature in model.signatures_of(graph)), "")
        if not (live := profile(graph, ops := list(graph.ops))):
            return cls(key, live, 0)
        step = live.index(max(live))
        return cls(key, live, live[step], step + 1, str(ops[step]))


def byte_shares(model: Model, size: int) -> dict[str, int]:
    """Where a file's bytes go. What is equal counts once, so that any copies are `structure`."""
    tensors = [tensor for graph in model.graphs for tensor in graph.tensors()]
    parts: Counter[str] = Counter()
    for buffer, dtype in {tensor.data: tensor.dtype for tensor in tensors}.items():
        parts[f"{dtype.label} constants"] += len(buffer or ())
    vectors = {
        raw for t in tensors if t.quant for raw in (t.quant.raw_scales, t.quant.raw_zero_points)
    }
    parts["quantization"] = sum(map(len, vectors))
    parts["names"] = sum(map(len, {tensor.name for tensor in tensors}))
    parts["custom options"] = sum(
        len(o or ()) for o in {op.extras.custom_options for op in model.ops()}
    )
    parts["metadata"] = sum(len(payload or ()) for _, payload in model.metadata)
    parts["appended files"] = len(model.archive) + len(model.trailer)
    parts["structure"] = size - parts.total()
    return dict((+parts).most_common())
