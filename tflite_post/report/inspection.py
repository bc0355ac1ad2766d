"""A model at a glance."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from tflite_post.analysis.islands import float_islands
from tflite_post.format import ModelBytes
from tflite_post.format.archive import member_names
from tflite_post.ir import Model, Op, Tensor
from tflite_post.ir.ports import SIDES
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.ops.versions import format_runtime, is_overstated, needed_runtime, required_version
from tflite_post.passes.legalize.legalizer import form_of, unsupported_ops
from tflite_post.report.base import BaseReport, finite
from tflite_post.report.summary import MemoryCurve, Summary, byte_shares
from tflite_post.report.text import abridged, section, table
from tflite_post.targets import Target
from tflite_post.targets.releases import OUTSIDE_BUFFERS_SINCE

_MAX_PORTS, _MAX_ISLANDS = 24, 8


class Inspection(BaseReport):
    def __init__(self, model: Model, size: int, targets: list[Target], list_tensors: bool) -> None:
        self.summary = Summary.of(model, size)
        self.subgraphs = len(model.graphs)
        self.signatures = [signature.key for signature in model.signatures]
        self.versions = Counter((op.label, op.version) for op in model.ops())
        releases = [needed_runtime(op) for op in model.ops() if not op.is_custom]
        releases += [OUTSIDE_BUFFERS_SINCE] * _has_outside_buffers(model)
        oldest = max(filter(None, releases), default=(1, 5, 0))
        self.oldest_runtime = None if None in releases else format_runtime(oldest)
        self.custom_ops = sorted({op.label for op in model.ops() if op.is_custom})
        self.bytes = byte_shares(model, size)
        self.multiply_accumulates = sum(map(multiply_accumulates, model.ops()))
        self.memory = MemoryCurve.all_of(model)
        self.peak_activation_bytes = max(curve.peak for curve in self.memory)
        self.float_islands = [[str(op) for op in island] for island in float_islands(model)]
        self.rejected = {str(target): Counter(_rejections(model, target)) for target in targets}
        self.metadata = [name for name, _ in model.metadata]
        self.files = member_names(model.archive)
        self.tensors = [
            _tensor_entry(number, tensor)
            for number, graph in enumerate(model.graphs * list_tensors)
            for tensor in (*graph.inputs, *(tensor for op in graph.ops for tensor in op.outputs))
        ]
        self.advice: list[str] = []

    def fact_rows(self) -> list[tuple[str, str]]:
        runtime = self.oldest_runtime or "unknown"
        rows = {
            "bytes": f"{self.summary.size:,}",
            "ops": f"{self.summary.ops.total():,}"
            + f" in {self.subgraphs} subgraphs" * (self.subgraphs > 1),
            "multiply-accumulates": f"{self.multiply_accumulates:,}",
            "peak activation bytes": f"{self.peak_activation_bytes:,}",
            "oldest runtime": runtime
            + f", with kernels for {', '.join(self.custom_ops)}" * bool(self.custom_ops),
            "signatures": ", ".join(self.signatures),
            "metadata": ", ".join(self.metadata),
            "appended files": ", ".join(self.files),
        }
        return [(name, value) for name, value in rows.items() if value]

    def op_rows(self) -> list[tuple[str, str, str]]:
        counts = self.versions.most_common()
        return [(kind, f"v{version}", f"{count:,}") for (kind, version), count in counts]

    def findings(self) -> dict[str, list[str]]:
        islands = [
            f"{len(ops)} op{'s' * (len(ops) > 1)} from {ops[0]}" for ops in self.float_islands
        ]
        found = {"Float islands": abridged(islands, _MAX_ISLANDS)}
        for target, reasons in self.rejected.items():
            lines = [f"{why} ({count})" for why, count in reasons.items()]
            found[f"On {target}"] = lines or ["Every op fits."]
        return found | {"What would help": self.advice}

    def lines(self) -> list[str]:
        lines = table(self.fact_rows(), "<<")
        for side in SIDES:
            rows = table(self.summary.port_rows(side), "<<<<")
            lines += section(f"{side.title()}s", abridged(rows, _MAX_PORTS))
        lines += section("Ops", table(self.op_rows(), "<<>"))
        shares = (
            (part, f"{size:,}", f"{size / self.summary.size:.1%}")
            for part, size in self.bytes.items()
        )
        lines += section("Bytes", table(shares, "<>>"))
        for title, found in self.findings().items():
            lines += section(title, found)
        return lines + section("Tensors", table(self.tensor_rows(), "<<<<<<"))

    def page(self, model_name: str = "model", files: Sequence[ModelBytes] = ()) -> str:
        from tflite_post.report.page import inspection_page

        return inspection_page(self, model_name)

    def tensor_rows(self) -> list[tuple[str, ...]]:
        return list(map(self._tensor_row, self.tensors))

    def _tensor_row(self, entry: dict[str, Any]) -> tuple[str, ...]:
        number = f"{entry['subgraph']}:" * (self.subgraphs > 1) + f"#{entry['number']}"
        quant = "" if entry["scale"] is None else f"{entry['scale']:.6g}, {entry['zero_point']}"
        shape = "?" if entry["shape"] is None else str(entry["shape"])
        return number, entry["op"] or "input", entry["type"], shape, quant, entry["name"]

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.summary.to_dict(),
            "subgraphs": self.subgraphs,
            "signatures": self.signatures,
            "op_versions": [
                {"op": k, "version": v, "count": n} for (k, v), n in self.versions.most_common()
            ],
            "oldest_runtime": self.oldest_runtime,
            "custom_ops": self.custom_ops,
            "bytes_by_part": self.bytes,
            "multiply_accumulates": self.multiply_accumulates,
            "peak_activation_bytes": self.peak_activation_bytes,
            "float_islands": self.float_islands,
            "rejected": {target: dict(reasons) for target, reasons in self.rejected.items()},
            "metadata": self.metadata,
            "files": self.files,
            "advice": self.advice,
            "tensors": self.tensors,
        }


def _rejections(model: Model, target: Target) -> Iterator[str]:
    for op, why in unsupported_ops(model, target):
        hint = "; it overstates its version, which optimize --runtime corrects"
        yield f"{form_of(op)}: {why}{hint * _fits_once_corrected(op, target)}"
    if target.loads_outside_buffers:
        return
    if model.external_buffers:
        yield "weights in other files: it cannot load them"
    elif _has_outside_buffers(model):
        option = f"--target {target.name}" if target.has_static_shapes else "--runtime"
        yield f"buffers outside the flatbuffer: optimize {option} moves them inside"


def _fits_once_corrected(op: Op, target: Target) -> bool:
    if not is_overstated(op):
        return False
    corrected = copy(op)
    corrected.version = required_version(op)
    return target.supports(corrected)


def _has_outside_buffers(model: Model) -> bool:
    return model.weights_outside or any(op.extras.custom_options_outside for op in model.ops())


def _tensor_entry(subgraph: int, tensor: Tensor) -> dict[str, Any]:
    quant = tensor.quant if tensor.is_quantized else None
    return {
        "subgraph": subgraph,
        "number": tensor.origin,
        "name": tensor.name,
        "op": tensor.producer and tensor.producer.label,
        "type": tensor.dtype.label,
        "shape": None if tensor.shape is None else list(tensor.shape),
        "scale": quant and finite(quant.scale),
        "zero_point": quant and quant.zero_point,
    }
