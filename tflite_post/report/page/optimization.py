"""The page of `optimize`."""

from collections.abc import Iterator, Sequence

from tflite_post.analysis.inference import analyze
from tflite_post.format import ModelBytes, read
from tflite_post.report.comparison import Comparison
from tflite_post.report.optimization import Report
from tflite_post.report.page.charts import byte_chart, error_chart, memory_chart
from tflite_post.report.page.markup import Content, Markup, clipped, tag
from tflite_post.report.page.parts import (
    LONGEST_NAME,
    MAX_ROWS,
    bullets,
    page,
    ports,
    section,
    table,
    tile,
    titled,
)
from tflite_post.report.summary import MemoryCurve, byte_shares
from tflite_post.validate.verdict import Verdict

_MAX_SITES = 5
_MOODS = {Verdict.PARTLY_CHECKED: "doubt", Verdict.DIFFERENT: "bad"}


def optimization_page(report: Report, model_name: str, files: Sequence[ModelBytes]) -> str:
    """`files` are the original and the result. Without them two charts are left out."""
    check, (head, *sizes) = report.check, report.size_rows()
    totals = [row for row in sizes if not row[0].startswith(" ")]
    kinds: list[Sequence[Content]] = [
        (tag("div.kind", kind), *counts) for kind, *counts in sizes[len(totals) :]
    ]
    rules = ((name, kind, f"{count:,}") for name, kind, count in report.fired)
    tiles = (
        tile(name, new, f"{change} from {old}" if change else "as before")
        for name, old, new, change in totals
    )
    return page(
        "optimize",
        model_name,
        _alarm(check),
        tag("div.tiles", _verdict(report), tiles),
        section("Notes", bullets(report.remarks())),
        section("Before and after", table(head, [*totals, *kinds], "<>>>")),
        ports(report.after, report.before),
        _measurements(files),
        section("Rules", table(("", "fidelity", "times"), rules, "<=>")),
        _check(check),
        None if check is None else _errors(check),
        section("Declined", *_declined(report), lead="Rewrites that did not happen, and why."),
    )


def _alarm(check: Comparison | None) -> Markup | None:
    if check is None or not check.faults:
        return None
    title = tag("h2", "The result failed its check, so no model was written")
    return tag("section.alarm", title, bullets(check.faults))


def _verdict(report: Report) -> Markup:
    if report.check is None:
        return tile("check", "not run", mood="doubt")
    verdict = report.check.verdict
    rules = f"{report.fidelity} rules" * bool(report.fired)
    return tile("check", verdict.value, rules, _MOODS.get(verdict, "good"))


def _measurements(files: Sequence[ModelBytes]) -> Content:
    """From the files themselves, so that a run without a page pays nothing for them."""
    shares, curves = {}, {}
    for label, image in zip(("before", "after"), files, strict=False):
        model = read(image.view)
        for graph in model.graphs:
            graph.sort()
        analyze(model)
        shares[label], curves[label] = byte_shares(model, len(image)), MemoryCurve.all_of(model)
    return byte_chart(shares), memory_chart(curves)


def _check(check: Comparison | None) -> Content:
    if check is None:
        return section("The check", tag("p", "Nothing was checked, because of --no-validate."))
    return section(
        "The check",
        titled("Checked", bullets([*check.checked, *check.agreement()])),
        titled("Not checked", bullets(check.left_out)),
    )


def _errors(check: Comparison) -> Content:
    return section(
        "Error by layer",
        titled("Each changed region, on the original's own tensors", error_chart(check.gaps)),
        titled("The outputs, where error can pile up", error_chart(check.output_gaps)),
        lead="Only tensors that differ are listed.",
    )


def _declined(report: Report) -> Iterator[Markup]:
    groups = sorted(report.declined_sites().items(), key=lambda group: -len(group[1]))
    for (rule, reason), sites in groups[:MAX_ROWS]:
        count = tag("span.faint", f" ({len(sites):,})")
        places = [clipped(site, LONGEST_NAME) for site in sites[:_MAX_SITES]]
        yield tag(
            "details",
            tag("summary", tag("b", rule), f": {reason}", count),
            bullets(places + ["..."] * (len(sites) > _MAX_SITES)),
        )
    if len(groups) > MAX_ROWS:
        yield tag("p.faint", f"... and {len(groups) - MAX_ROWS:,} more; --explain has all")
