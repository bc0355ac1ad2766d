"""Checks a result, and leaves out each rewrite of ours that fails."""

from itertools import count

from tflite_post import pipeline
from tflite_post.format import ModelBytes
from tflite_post.options import CompareOptions
from tflite_post.passes.legalize import LOWERINGS
from tflite_post.passes.simplify import RULES
from tflite_post.report import Comparison, Report
from tflite_post.request import Request
from tflite_post.rewrite import Fidelity
from tflite_post.rewrite.log import Site
from tflite_post.runtime.session import Kernels
from tflite_post.validate import Check, Job, Limits, Lineage, check, load_samples

_MAX_RECHECKS = 3  # after so many, all optional rules that fired are left out


def transform_and_check(original: ModelBytes, request: Request) -> tuple[ModelBytes, Report]:
    """The check reads the written bytes, so a veto means going through the passes again."""
    vetoes: dict[Site, str] = {}
    for attempt in count():
        file, report, lineages, sites = pipeline.transform(original, request, vetoes)
        file.depend_on(original)
        left_out = dict.fromkeys((site.rule, reason) for site, reason in vetoes.items())
        report.notes += [f"A rewrite by {rule} was left out: {why}." for rule, why in left_out]
        if not request.options.validate:
            break
        report.check = compare(original, file, request.options, lineages, request.target.kernels)
        if report.check or not (culprits := _culprits(report.check, sites, request, attempt)):
            break
        vetoes |= culprits
    return file, report


def compare(
    a: ModelBytes,
    b: ModelBytes,
    options: CompareOptions,
    lineages: list[Lineage] | None = None,
    device_kernels: tuple[Kernels, ...] = (),
) -> Comparison:
    samples = None if options.data is None else load_samples(options.data)
    if a is b and not device_kernels:
        outcome = Check()
        outcome.checked.append("The result is the original, byte for byte.")
        return Comparison(outcome)
    # With lineages, a difference that no rule owns up to may not be there at all.
    unowned = Fidelity.LOSSY if options.lossy else Fidelity.ROUNDING
    fidelity = unowned if lineages is None else Fidelity.EXACT
    limits = Limits(options.rtol, options.atol, options.steps)
    with a.shared() as first, b.shared() as second:
        settings = limits, samples, options.interpreter, options.timeout, device_kernels
        return Comparison(check(Job(first, second, lineages, fidelity, *settings)))


def _culprits(
    check: Comparison, sites: list[Site], request: Request, attempt: int
) -> dict[Site, str]:
    """The rewrites to leave out. There are none where an edit or a user's rule is at fault."""
    optional = {rule.name for rule in RULES}
    users = {rule.name for rule in request.options.rules}
    sites = [site for site in sites if site.rule in optional - users]
    culprits: dict[Site, str] = {}
    for suspect in check.suspects:
        within = [s for s in sites if s.graph == suspect.graph and s.rule in suspect.rules]
        if not within or not users.isdisjoint(suspect.rules):
            return {}
        reason = f"it failed the check, as {suspect.reason}"
        culprits |= {site: reason for site in within if site.op in suspect.ops}
    if culprits and attempt < _MAX_RECHECKS:
        return culprits
    return {Site(site.rule): "the result failed the check" for site in sites}


def way_out(check: Comparison, report: Report) -> str:
    """Sentences on what may get a result past a check that it failed."""
    blamed = check.suspects[0].rules if check.suspects else ()
    is_lossy = any(name in blamed and fidelity == "lossy" for name, fidelity, _ in report.fired)
    is_optional = bool({*blamed} - {rule.name for rule in LOWERINGS})
    tolerate = (
        " A lossy step lost more than usual: --rtol, or --steps for a quantized tensor, "
        "accepts that, and --data measures it on your own inputs."
    )
    return tolerate * is_lossy + " --skip leaves a rule out." * is_optional
