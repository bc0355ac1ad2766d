"""The functions that users call. Each keyword is a flag of the command, by the same name.

They raise `ModelError` for an unreadable model, `UsageError` for a bad option, `RequestError` for
a request that cannot be met, and `MismatchError` when a result fails its check.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, Protocol, TypeAlias

from tflite_post import pipeline
from tflite_post.analysis.inference import analyze
from tflite_post.errors import MismatchError, ModelError, RequestError, UsageError
from tflite_post.format import ModelBytes, read
from tflite_post.format.files import LARGE
from tflite_post.ir import Model
from tflite_post.options import CheckOptions, Options, Path, runtime_release, type_checked
from tflite_post.passes.simplify import RULES
from tflite_post.report import Comparison, Inspection, Report
from tflite_post.report.destinations import require_place_for_page, require_writable
from tflite_post.rewrite import Fidelity
from tflite_post.rewrite.engine import Site
from tflite_post.runtime import sandbox
from tflite_post.runtime.session import Kernels
from tflite_post.targets.target import Target
from tflite_post.validate import CHECKER, Check, Job, Lineage, check, load_samples

_MAX_RECHECKS = 3  # after so many, all rules that fired are left out


class _FlatBufferModel(Protocol):
    """Such as `tflite.Model`."""

    _tab: Any


Source: TypeAlias = "bytes | bytearray | memoryview | Path | Result | _FlatBufferModel"


class Result:
    """An optimized model, and the `report` on it."""

    def __init__(self, image: ModelBytes, report: Report) -> None:
        self._image = image
        self.report = report

    def save(self, path: Path) -> None:
        """Replace the file at `path` in one step. It may be the original."""
        self._image.save(path)

    def __bytes__(self) -> bytes:
        return bytes(self._image)

    def __repr__(self) -> str:
        return str(self.report)


def optimize(model: Source, **keywords: Any) -> Result:
    """Rewrite a model, and check that it still computes the same. `Options` has the keywords."""
    options = Options.parse(keywords)
    require_place_for_page(options.html)
    if options.validate:
        sandbox.warm_up(CHECKER)
    with _opened(model) as original:
        image, report = _transform_and_check(original, options)
    report.present(options.json, options.html, model, (original, image))
    if report.check is not None and not report.check:
        cause = report.check.faults[0]
        way_out = _way_out(cause, report, options)
        raise MismatchError(
            f"the result failed its check, so nothing was written. {cause}{way_out}", report
        )
    return Result(image, report)


def _transform_and_check(original: ModelBytes, options: Options) -> tuple[ModelBytes, Report]:
    """A rewrite of ours that fails the check is left out, and the rest is delivered."""
    vetoes: dict[Site, str] = {}
    for attempt in count():
        image, report, lineages, sites = pipeline.transform(original, options, vetoes)
        image.depend_on(original)
        report.notes += [
            f"A rewrite by {rule} was left out: {reason}."
            for rule, reason in dict.fromkeys((site.rule, why) for site, why in vetoes.items())
        ]
        if not options.validate:
            break
        report.check = _check(original, image, options, lineages, Fidelity.EXACT)
        if report.check or not (culprits := _culprits(report.check, sites, attempt)):
            break
        vetoes |= culprits
    return image, report


def _culprits(check: Comparison, sites: list[Site], attempt: int) -> dict[Site, str]:
    """The rewrites to leave out. There are none where an edit or a user's rule is at fault."""
    own = {rule.name for rule in RULES}
    users = {site.rule for site in sites} - own
    culprits: dict[Site, str] = {}
    for suspect in check.suspects:
        within = [s for s in sites if s.graph == suspect.graph and s.rule in suspect.rules]
        if not within or not users.isdisjoint(suspect.rules):
            return {}
        culprits |= {
            s: f"it failed the check, as {suspect.reason}" for s in within if s.op in suspect.ops
        }
    if culprits and attempt < _MAX_RECHECKS:
        return culprits
    return {Site(site.rule): "the result failed the check" for site in sites if site.rule in own}


def _way_out(cause: str, report: Report, options: Options) -> str:
    words = set(re.findall(r"\w+", cause))
    ways = []
    if any(name in words and fidelity == "lossy" for name, fidelity, _ in report.fired):
        ways.append(
            " A lossy step lost more than usual: --rtol, or --steps for a quantized tensor, "
            "accepts that, and --data measures it on your own inputs."
        )
    if any(rule.name in words for rule in options.catalogue):
        ways.append(" --skip leaves a rule out.")
    return "".join(ways)


def compare(a: Source, b: Source, **keywords: Any) -> Comparison:
    """Check whether `b` computes what `a` does. The result is true unless they differ."""
    options = CheckOptions.parse(keywords)
    sandbox.warm_up(CHECKER)
    fidelity = Fidelity.LOSSY if options.lossy else Fidelity.ROUNDING
    comparison = _check(_read(a)[0], _read(b)[0], options, None, fidelity)
    comparison.present(options.json)
    return comparison


def inspect(
    model: Source,
    *,
    tensors: bool = False,
    runtime: str | None = None,
    json: bool = False,
    html: Path | None = None,
) -> Inspection:
    """Describe a model, with what TFLite Micro and `runtime` would reject of it."""
    from tflite_post.advice import advise

    type_checked(inspect, tensors=tensors, runtime=runtime, json=json, html=html)
    require_place_for_page(html)
    release, (image, parsed) = runtime_release(runtime), _read(model)
    for graph in parsed.graphs:
        graph.sort()
    analyze(parsed)
    targets = [Target(parsed, "micro"), *[Target(parsed, "litert", release)] * bool(release)]
    inspection = Inspection(parsed, len(image), targets, bool(tensors))
    inspection.advice += advise(parsed, inspection, image, runtime)
    inspection.present(json, html, model)
    return inspection


def export(model: Source, output: Path, *, name: str | None = None) -> list[str]:
    """Write a model as the C array `name`, with a header beside it. Returns notes for the user."""
    from tflite_post.targets.micro import c_source

    type_checked(export, output=output, name=name)
    stem, suffix = os.path.splitext(os.fspath(output))
    header = f"{os.path.basename(stem)}.h"
    name = name or "g_" + re.sub(r"[^A-Za-z0-9]+", "_", os.path.basename(stem))
    if (
        suffix not in (".c", ".cc", ".cpp", ".cxx")
        or not header.isprintable()
        or {*header} & {*'"\\?'}
    ):
        raise UsageError(
            "the output must end in .c, .cc or .cpp, and have a name that #include can take."
        )
    if not (name.isidentifier() and name.isascii()):
        raise UsageError(f"--name must be a C identifier, not '{name}'.")
    image, parsed = _read(model)
    if len(image) > LARGE:
        raise RequestError(f"a model of over {LARGE >> 20} MiB is too large for a C array.")
    texts = {
        os.fspath(output): c_source.source(image.view, name, header),
        f"{stem}.h": c_source.header(parsed, name),
    }
    for path in texts:
        require_writable(path)
    c_source.require_own_header(f"{stem}.h")
    for path, text in texts.items():
        ModelBytes([text.encode()]).save(path)
    target = Target(parsed, "micro")
    misfits = dict.fromkeys(
        f"{op.label}: {why}." for op in parsed.ops() if (why := target.misfit(op))
    )
    return [
        f"Wrote {os.fspath(output)} and {stem}.h, with the array {name} of {len(image):,} bytes.",
        *misfits,
    ]


def _check(
    a: ModelBytes,
    b: ModelBytes,
    options: CheckOptions,
    lineages: list[Lineage] | None,
    fidelity: Fidelity,
) -> Comparison:
    samples = None if options.data is None else load_samples(options.data)
    is_for_micro = isinstance(options, Options) and options.target == "micro"
    if a is b and not is_for_micro:
        outcome = Check()
        outcome.checked.append("The result is the original, byte for byte.")
        return Comparison(outcome)
    with a.shared() as first, b.shared() as second:
        settings = options.limits, samples, options.interpreter, options.timeout
        kernels = (Kernels.MICRO,) if is_for_micro else ()
        return Comparison(check(Job(first, second, lineages, fidelity, *settings, kernels)))


def _read(model: Source) -> tuple[ModelBytes, Model]:
    with _opened(model) as image:
        return image, read(image.view)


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
