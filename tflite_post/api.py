"""The functions that users call. Each keyword is a flag of the command, by the same name.

They raise `ModelError` for an unreadable model, `UsageError` for a bad option, `RequestError` for
a request that cannot be met, and `MismatchError` when a result fails its check.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from tflite_post import checking, pipeline
from tflite_post.analysis.inference import analyze
from tflite_post.errors import MismatchError, ModelError, RequestError, UsageError
from tflite_post.format import ModelBytes, read
from tflite_post.format.files import LARGE
from tflite_post.ir import Model
from tflite_post.ir.ports import SIDES
from tflite_post.keywords import with_keywords
from tflite_post.options import CompareOptions, ExportOptions, InspectOptions, OptimizeOptions, Path
from tflite_post.report import Comparison, Inspection, Report, Summary
from tflite_post.report.destinations import require_place_for_page, require_writable
from tflite_post.request import require_sound_check, runtime_release
from tflite_post.runtime import sandbox
from tflite_post.targets import TARGETS
from tflite_post.targets.micro import MICRO
from tflite_post.targets.releases import on_release
from tflite_post.validate import CHECKER


class _FlatBufferModel(Protocol):
    """Such as `tflite.Model`."""

    _tab: Any


class Result:
    """An optimized model, and the `report` on it."""

    def __init__(self, file: ModelBytes, report: Report) -> None:
        self._file = file
        self.report = report

    def save(self, path: Path) -> None:
        """Replace the file at `path` in one step. It may be the original."""
        self._file.save(path)

    def __bytes__(self) -> bytes:
        return bytes(self._file)

    def __repr__(self) -> str:
        return str(self.report)


Source: TypeAlias = bytes | bytearray | memoryview | Path | Result | _FlatBufferModel


@with_keywords(OptimizeOptions)
def optimize(model: Source, options: OptimizeOptions) -> Result:
    """Rewrite a model, and check that it still computes the same."""
    request = pipeline.parse(options)
    require_place_for_page(options.html)
    if options.validate:
        sandbox.warm_up(CHECKER)
    with _opened(model) as original:
        file, report = checking.transform_and_check(original, request)
    report.present(options.json, options.html, model, (original, file))
    if report.check is not None and not report.check:
        cause = report.check.faults[0] + checking.way_out(report.check, report)
        raise MismatchError(f"the result failed its check, so nothing was written. {cause}", report)
    return Result(file, report)


@with_keywords(CompareOptions)
def compare(a: Source, b: Source, options: CompareOptions) -> Comparison:
    """Check whether `b` computes what `a` does. The result is true unless they differ."""
    require_sound_check(options)
    sandbox.warm_up(CHECKER)
    comparison = checking.compare(_read(a)[0], _read(b)[0], options)
    comparison.present(options.json)
    return comparison


@with_keywords(InspectOptions)
def inspect(model: Source, options: InspectOptions) -> Inspection:
    """Describe a model, with what TFLite Micro and `runtime` would reject of it."""
    from tflite_post.advice import advise

    require_place_for_page(options.html)
    release, (file, parsed) = runtime_release(options.runtime), _read(model)
    for graph in parsed.graphs:
        graph.sort()
    analyze(parsed)
    targets = [MICRO, on_release(TARGETS["litert"], release)] if release else [MICRO]
    inspection = Inspection(parsed, len(file), targets, options.tensors)
    inspection.advice += advise(parsed, inspection, file, options.runtime)
    inspection.present(options.json, options.html, model)
    return inspection


@with_keywords(ExportOptions)
def export(model: Source, output: Path, options: ExportOptions) -> list[str]:
    """Write a model as the C array `name`, with a header beside it. Returns notes for the user."""
    from tflite_post.targets.micro import c_source

    if not isinstance(output, str | os.PathLike):
        raise UsageError(f"output takes text or a path, not {output!r}.")
    stem, suffix = os.path.splitext(os.fspath(output))
    header = f"{os.path.basename(stem)}.h"
    name = options.name or "g_" + re.sub(r"[^A-Za-z0-9]+", "_", os.path.basename(stem))
    is_includable = header.isprintable() and not {*header} & {*'"\\?'}
    if suffix not in (".c", ".cc", ".cpp", ".cxx") or not is_includable:
        raise UsageError("the output must end in .c, .cc or .cpp, with a name fit for #include.")
    if not (name.isidentifier() and name.isascii()):
        raise UsageError(f"--name must be a C identifier, not '{name}'.")
    file, parsed = _read(model)
    if len(file) > LARGE:
        raise RequestError(f"a model of over {LARGE >> 20} MiB is too large for a C array.")
    summary = Summary.of(parsed, len(file))
    ports = [" ".join((side, *row)).rstrip() for side in SIDES for row in summary.port_rows(side)]
    texts = {
        os.fspath(output): c_source.source(file.view, name, header),
        f"{stem}.h": c_source.header(parsed, name, ports),
    }
    for path in texts:
        require_writable(path)
    c_source.require_own_header(f"{stem}.h")
    for path, text in texts.items():
        ModelBytes([text.encode()]).save(path)
    unsupported = dict.fromkeys(
        f"{op.label}: {why}." for op in parsed.ops() if (why := MICRO.why_unsupported(op))
    )
    return [
        f"Wrote {os.fspath(output)} and {stem}.h, with the array {name} of {len(file):,} bytes.",
        *unsupported,
    ]


def _read(model: Source) -> tuple[ModelBytes, Model]:
    with _opened(model) as file:
        return file, read(file.view)


@contextmanager
def _opened(model: Source) -> Iterator[ModelBytes]:
    """Names the file in whatever is found wrong with it."""
    if isinstance(model, str | os.PathLike):
        try:
            yield ModelBytes.open(model)
        except ModelError as error:
            raise ModelError(f"{os.fspath(model)}: {error}") from None
        return
    content = getattr(getattr(model, "_tab", None), "Bytes", model)
    if not isinstance(content, bytes | bytearray | memoryview | Result):
        raise UsageError(f"a model is bytes, a path or a tflite.Model, not {type(model).__name__}.")
    yield ModelBytes([bytes(content)])
