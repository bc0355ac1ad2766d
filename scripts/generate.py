"""Writes the files that are made from others. The tests fail when one is out of date."""

from __future__ import annotations

import csv
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def operator_table() -> str:
    lines = (ROOT / "schemas/operators.tsv").read_text().splitlines()
    _, *rows = csv.reader((line for line in lines if not line.startswith("#")), delimiter="\t")
    entries = "".join(f"    {kind!r}: {tuple(columns)!r},\n" for kind, *columns in rows)
    return (
        '"""Generated from schemas/operators.tsv by scripts/generate.py. Do not edit."""\n\n'
        f"ROWS = {{\n{entries}}}\n"
    )


GENERATED: dict[str, Callable[[], str]] = {
    "tflite_post/analysis/operator_table.py": operator_table,
}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        (ROOT / path).write_text(make(), encoding="utf-8")
