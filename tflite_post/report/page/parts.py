"""What pages are made of. Each part has a limit, so that a huge model has a small page."""

from collections.abc import Iterable, Sequence

from tflite_post.ir.ports import SIDES
from tflite_post.report.page.markup import Content, Markup, clipped, document, tag
from tflite_post.report.summary import Summary
from tflite_post.report.text import abridged

MAX_ROWS = 200
LONGEST_NAME = 160
_COLUMNS = {"<": "name", "=": "word", ">": "number", "#": "bars"}


def page(command: str, model_name: str, *body: Content) -> str:
    header = tag("div.faint", f"tflite-post · {command}"), tag("h1", model_name)
    return document(f"{model_name} · tflite-post {command}", tag("header", header), body)


def section(title: str, *content: Content, lead: str = "") -> Markup | None:
    """Nothing, if there is no content."""
    if not any(content):
        return None
    return tag("section", tag("h2", title), lead and tag("p.faint", lead), content)


def titled(title: str, content: Content) -> Content:
    return content and (tag("h3", title), content)


def tile(label: str, value: str, remark: str = "", mood: str = "plain") -> Markup:
    return tag(
        f"div.tile.{mood}", tag("div.faint", label), tag("b", value), tag("div.faint", remark)
    )


def bullets(lines: Sequence[str], most: int = 40) -> Markup | None:
    return tag("ul", (tag("li", line) for line in abridged(lines, most))) if lines else None


def table(head: Sequence[Content], rows: Iterable[Sequence[Content]], columns: str) -> Content:
    """`columns` has `<` for a name, `=` for a word, `>` for a number and `#` for bars."""

    def row(name: str, cells: Sequence[Content]) -> Markup:
        short = (clipped(c, LONGEST_NAME) if isinstance(c, str) else c for c in cells)
        pairs = zip(columns, short, strict=True)
        return tag("tr", (tag(f"{name}.{_COLUMNS[column]}", cell) for column, cell in pairs))

    if not (rows := list(rows)):
        return None
    grid = tag("table", row("th", head) if head else None, (row("td", r) for r in rows[:MAX_ROWS]))
    return tag("div.scroll", grid), more(len(rows) - MAX_ROWS)


def more(count: int) -> Markup | None:
    return tag("p.faint", f"... and {count:,} more; --json has all") if count > 0 else None


def ports(summary: Summary, before: Summary | None = None) -> Markup | None:
    rows = [
        (side, name, kind, shape, grid)
        for side in SIDES
        for name, kind, shape, grid in summary.port_rows(side, before)
    ]
    quantization = "quantization" * any(row[-1] for row in rows)
    head = "", "name", "type", "shape", quantization
    return section("Inputs and outputs", table(head, rows, "=<==<"))
