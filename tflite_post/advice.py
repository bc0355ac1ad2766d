"""Which options would help a model. Most are found by trying them."""

from collections.abc import Iterator
from typing import Any

from tflite_post import pipeline
from tflite_post.analysis.compiled import frozen_reason
from tflite_post.errors import RequestError
from tflite_post.format import ModelBytes
from tflite_post.ir import Model, is_static
from tflite_post.ir.ports import SIDES, ports
from tflite_post.options import OptimizeOptions
from tflite_post.passes.memory.lifetimes import profile
from tflite_post.report import Inspection, Report

_WORTH_A_WORD = 0.02
_MAX_FOR_MICRO = 16 << 20
_BOLDER_REWRITES: dict[str, dict[str, Any]] = {
    "--target litert": {"target": "litert"},
    "--target litert --lossy": {"target": "litert", "lossy": True},
}


def advise(
    model: Model, inspection: Inspection, file: ModelBytes, runtime: str | None
) -> Iterator[str]:
    """`file` is the file that `model` was read from."""
    if frozen := frozen_reason(model):
        yield f"Nothing: {frozen}."
        return
    if (plain := _tried(file, explain=True)) is None:
        return
    yield from _on_rewrites(file, plain)
    yield from _on_edges(file, plain)
    yield from _on_shapes(file, model)
    if (names := inspection.bytes.get("names", 0)) > _WORTH_A_WORD * inspection.summary.size:
        yield f"--strip-names saves up to {names:,} bytes."
    if not inspection.rejected["TFLite Micro"]:
        yield from _on_memory(model)
    elif len(file) <= _MAX_FOR_MICRO:
        yield from _on_fitting(file, "TFLite Micro", "target", "micro")
    if runtime and any(ops for name, ops in inspection.rejected.items() if name != "TFLite Micro"):
        yield from _on_fitting(file, "that release", "runtime", runtime)


def _tried(file: ModelBytes, **keywords: Any) -> Report | None:
    """What `optimize` does with these options, unchecked, or None if it refuses."""
    try:
        request = pipeline.parse(OptimizeOptions(**keywords, validate=False))
        return pipeline.transform(file, request, {}).report
    except RequestError:
        return None


def _on_rewrites(file: ModelBytes, report: Report) -> Iterator[str]:
    fewest = report.after.ops.total()
    if (gone := report.before.ops.total() - fewest) > 0:
        yield f"optimize removes {_ops(gone)}."
    for flags, keywords in _BOLDER_REWRITES.items():
        if not report.ways_out:
            return  # no refusal names an option
        report = _tried(file, explain=True, **keywords) or report
        if (left := report.after.ops.total()) < fewest:
            yield f"{flags} removes {_ops(report.before.ops.total() - left)} in all."
            fewest = left


def _ops(count: int) -> str:
    return f"{count:,} op{'s' * (count > 1)}"


def _on_edges(file: ModelBytes, plain: Report) -> Iterator[str]:
    def removes(kinds: tuple[str, ...], **keywords: Any) -> bool:
        before = sum(plain.after.ops[kind] for kind in kinds)
        report = _tried(file, **keywords) if before else None
        return report is not None and sum(report.after.ops[kind] for kind in kinds) < before

    if removes(("QUANTIZE", "DEQUANTIZE"), strip_io=True):
        yield "--strip-io removes the conversions at the edge."
    for side in SIDES:
        if removes(("TRANSPOSE",), **{f"drop_{side}_transpose": True}):
            yield f"--drop-{side}-transpose hands the TRANSPOSE at the {side} to the caller."


def _on_shapes(file: ModelBytes, model: Model) -> Iterator[str]:
    shapes = [port.tensor.shape or () for port in ports(model, "input")]
    if any(shape[:1] == (-1,) for shape in shapes) and _tried(file, batch=1):
        yield "--batch 1 makes the batch static, which delegates and compilers prefer."
    if not all(is_static(shape[1:]) for shape in shapes):
        yield "--input-shape makes the other sizes static."


def _on_memory(model: Model) -> Iterator[str]:
    live = sorted(profile(model.graphs[0]))
    if live and live[-1] > 2 * live[len(live) // 2]:
        yield "--min-arena may lower the RAM that it needs: a few ops hold the peak."


def _on_fitting(file: ModelBytes, where: str, option: str, value: str) -> Iterator[str]:
    for lossy in (False, True):
        if _tried(file, lossy=lossy, **{option: value}):
            yield f"--{option} {value}{' --lossy' * lossy} makes every op fit {where}."
            return
