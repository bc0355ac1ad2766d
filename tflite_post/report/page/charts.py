"""Bytes, memory and error as pictures. Of two series the first is grey, and the last is blue."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tflite_post.report.page.markup import Content, Markup, clipped, tag
from tflite_post.report.page.parts import LONGEST_NAME, section, table
from tflite_post.report.summary import MemoryCurve
from tflite_post.validate.verdict import Gap

_WIDTH, _HEIGHT = 600, 200
_MAX_CURVES, _MAX_GAPS = 4, 40
_DECADES = 8  # of relative error, which reach from below float32's rounding up to 1


def bars(*shares: float) -> list[Markup]:
    return [
        tag(f"div.bar.{colour}", style=f"width:max({share:.2%},{int(share > 0)}px)")
        for colour, share in zip(_colours(len(shares)), shares, strict=True)
    ]


def byte_chart(files: Mapping[str, Mapping[str, int]]) -> Markup | None:
    """`files` has the bytes of each part of a file, under the title of its column."""
    parts = dict.fromkeys(part for sizes in files.values() for part in sizes)
    rows = {part: [sizes.get(part, 0) for sizes in files.values()] for part in parts}
    largest = max(map(max, rows.values()), default=1)
    colours = _colours(len(files))
    head = [(tag(f"span.key.{c}"), title) for c, title in zip(colours, files, strict=True)]
    cells: Iterable[Sequence[Content]] = (
        (part, *(f"{size:,}" for size in sizes), bars(*(size / largest for size in sizes)))
        for part, sizes in rows.items()
    )
    return section(
        "Where the bytes go",
        table(("", *head, ""), cells, f"<{'>' * len(files)}#"),
        lead="What is equal counts once, so that any copies of it count as structure.",
    )


def memory_chart(files: Mapping[str, Sequence[MemoryCurve]]) -> Markup | None:
    """One plot for each graph that users call, with a curve for each file that has it."""
    plots: dict[str, dict[str, MemoryCurve]] = {}
    for label, curves in files.items():
        for curve in (curve for curve in curves if curve.peak):
            plots.setdefault(curve.signature, {})[label] = curve
    shown = list(plots.items())[:_MAX_CURVES]
    return section(
        "Memory over the run of ops",
        [(tag("h3", name) if len(plots) > 1 else None, _plot(curves)) for name, curves in shown],
        lead="The bytes of activations and scratch that are live at each op. "
        "An arena also holds the runtime's own records, and gaps between tensors."
        + f" These are {len(shown)} of {len(plots)} graphs."
        * (len(plots) > len(shown)),
    )


def _plot(curves: Mapping[str, MemoryCurve]) -> Content:
    unit, top = _scale(max(curve.peak for curve in curves.values()))
    legend, areas = [], []
    for colour, (label, curve) in zip(_colours(len(curves)), curves.items(), strict=True):
        facts = f": {curve.peak:,} bytes at the peak, op {curve.peak_step:,} of {len(curve.live):,}"
        place = tag("span.faint", f" {clipped(curve.peak_op, LONGEST_NAME // 3)}")
        legend.append(tag("div.legend", tag(f"span.key.{colour}"), tag("b", label), facts, place))
        areas.append(tag(f"path.{colour}", d=_outline(curve.live, top)))
    quarters = range(4, -1, -1)
    grid = tag("path.grid", d="".join(f"M0 {_HEIGHT * q // 4}H{_WIDTH}" for q in quarters))
    marks = (f"{top * q / 4 / 1024**unit:g} {('B', 'KiB', 'MiB', 'GiB')[unit]}" for q in quarters)
    frame = {"viewBox": f"0 0 {_WIDTH} {_HEIGHT}", "preserveAspectRatio": "none"}
    return legend, tag(
        "div.plot",
        tag("div.scale.faint", (tag("span", mark) for mark in marks)),
        tag("svg", grid, areas, role="img", aria_label="Live bytes at each op", **frame),
        tag("div.ends.faint", tag("span", "first op"), tag("span", "last op")),
    )


def _scale(peak: int) -> tuple[int, float]:
    """A power of 1024, and a top that is round in that unit, as its quarters are."""
    unit = min((peak.bit_length() - 1) // 10, 3)
    decade = 1024**unit * 10.0 ** math.floor(math.log10(peak / 1024**unit))
    tops = (decade * step for step in (1, 1.2, 1.6, 2, 3, 4, 6, 8))
    return unit, next((top for top in tops if top >= peak), decade * 10)


def _outline(live: Sequence[int], top: float) -> str:
    """Where ops share a column, the largest stands for them, so that no peak is lost."""
    count = min(len(live), _WIDTH)
    columns = (live[len(live) * n // count : len(live) * (n + 1) // count] for n in range(count))
    steps = (
        f"V{_HEIGHT * (1 - max(column) / top):.1f}H{_WIDTH * n / count:.1f}"
        for n, column in enumerate(columns, 1)
    )
    return f"M0 {_HEIGHT}{''.join(steps)}V{_HEIGHT}"


def error_chart(gaps: Sequence[Gap]) -> Content:
    """The largest of them, in their own order."""
    by_size = sorted(range(len(gaps)), key=lambda n: -gaps[n].relative)
    rows = [
        (gap.tensor, _amount(gap), f"{gap.relative:.1e}", bars(_logarithmic(gap.relative)))
        for gap in (gaps[n] for n in sorted(by_size[:_MAX_GAPS]))
    ]
    head = "tensor", "error", "of its peak", f"log, 1e-{_DECADES} to 1"
    rest = f"These are the {len(rows)} largest of {len(gaps):,}; --json has all."
    return rows and (table(head, rows, "<>>#"), tag("p.faint", rest * (len(gaps) > len(rows))))


def _amount(gap: Gap) -> str:
    if gap.shapes:
        return "another shape"
    return f"{gap.error:.2e}" if gap.steps is None else f"{gap.steps} step{'s' * (gap.steps != 1)}"


def _logarithmic(relative: float) -> float:
    return 1 + math.log10(max(relative, 1.1 * 10**-_DECADES)) / _DECADES if relative < 1 else 1


def _colours(count: int) -> list[str]:
    return ["before", "after"][2 - count :]
