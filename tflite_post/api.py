"""The functions that users call."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from tflite_post import pipeline
from tflite_post.errors import MismatchError, ModelError, UsageError
from tflite_post.format import Image, read
from tflite_post.options import CheckOptions, Options
from tflite_post.report import Comparison, Report
from tflite_post.rewrite import Fidelity
from tflite_post.runtime import sandbox
from tflite_post.validate import Check, Job, Lineage, check, load_samples


class _FlatBufferModel(Protocol):
    """Such as `tflite.Model`."""

    _tab: Any


Source: TypeAlias = "bytes | bytearray | memoryview | str | os.PathLike[str] | _FlatBufferModel"


class Result:
    """An optimized model, and the `report` on it."""

    def __init__(self, image: Image, report: Report) -> None:
        self._image = image
        self.report = report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replace the file at `path` in one step. It may be the original."""
        self._image.save(path)

    def __bytes__(self) -> bytes:
        return bytes(self._image)

    def __repr__(self) -> str:
        return str(self.report)


def optimize(model: Source, **keywords: Any) -> Result:
    """Rewrite a model, and check that it still computes the same.

    Raises `ModelError` for an unreadable model, `UsageError` for a bad option, `RequestError`
    for a request that cannot be met, and `MismatchError` if the check fails.
    """
    options = Options(**keywords)
    if options.validate:
        sandbox.warm_up(check.__module__)
    with _opened(model) as original:
        image, report, lineages = pipeline.transform(original, options)
    report.prints_json = options.json
    if options.validate:
        report.check = _check(original, image, options, lineages, Fidelity.EXACT)
        if not report.check:
            raise MismatchError(
                f"the result failed its check, so nothing was written. {report.check.faults[0]} "
                "--skip leaves a rule out.",
                report,
            )
    return Result(image, report)


def compare(a: Source, b: Source, **keywords: Any) -> Comparison:
    """Check whether `b` computes what `a` does. The result is true unless they differ."""
    options = CheckOptions(**keywords)
    images = []
    for model in (a, b):
        with _opened(model) as image:
            read(image.view)
        images.append(image)
    fidelity = Fidelity.LOSSY if options.lossy else Fidelity.ROUNDING
    comparison = _check(images[0], images[1], options, None, fidelity)
    comparison.prints_json = options.json
    return comparison


def _check(
    a: Image, b: Image, options: CheckOptions, lineages: list[Lineage] | None, fidelity: Fidelity
) -> Comparison:
    if a is b:
        outcome = Check()
        outcome.checked.append("The result is the original, byte for byte.")
        return Comparison(outcome)
    samples = None if options.data is None else load_samples(options.data)
    with a.shared() as first, b.shared() as second:
        job = Job(
            first,
            second,
            lineages,
            fidelity,
            options.limits,
            samples,
            options.interpreter,
            options.timeout,
        )
        return Comparison(check(job))


@contextmanager
def _opened(model: Source) -> Iterator[Image]:
    """Names the file in whatever is found wrong with it."""
    if not isinstance(model, str | os.PathLike):
        content = getattr(getattr(model, "_tab", None), "Bytes", model)
        try:
            view = memoryview(content)  # type: ignore[arg-type]
        except TypeError:
            raise UsageError(
                f"a model is bytes, a path or a tflite.Model, not {type(model).__name__}."
            ) from None
        yield Image([content if isinstance(content, bytes) else view.tobytes()])
        return
    try:
        yield Image.open(model)
    except ModelError as error:
        raise ModelError(f"{os.fspath(model)}: {error}") from None
