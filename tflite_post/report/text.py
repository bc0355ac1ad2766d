"""Plain tables for a terminal or a log."""

from collections.abc import Iterable, Sequence

from tflite_post.errors import printable


def table(rows: Iterable[Sequence[object]], align: str) -> list[str]:
    """`align` has `<` or `>` for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    columns = list(zip(align, widths, strict=False))
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, (side, width) in zip(row, columns, strict=True)
        ).rstrip()
        for row in cells
    ]


def section(title: str, lines: Iterable[str]) -> list[str]:
    """Nothing, if there are no lines."""
    body = [f"  {printable(line)}" for line in lines]
    return ["", printable(title), *body] if body else []


def abridged(lines: Sequence[str], most: int) -> list[str]:
    rest = len(lines) - most
    return [*lines[:most], f"... and {rest} more; --json has all"] if rest > 1 else list(lines)


def change(before: int, after: int) -> str:
    return f"{after - before:+,}" if after != before else ""


def share(before: int, after: int) -> str:
    return f"{after / before - 1:+.1%}" if after != before and before else ""
