"""The list of rules."""

from collections.abc import Sequence
from typing import Any

from tflite_post.report.base import BaseReport, records
from tflite_post.report.text import section, table
from tflite_post.rewrite import Rule


class Catalogue(BaseReport):
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules

    def lines(self) -> list[str]:
        rows = table(((rule.name, rule.fidelity.label, rule.summary) for rule in self.rules), "<<<")
        families: dict[str, list[str]] = {}
        for rule, row in zip(self.rules, rows, strict=True):
            families.setdefault(rule.family, []).append(row)
        return [line for family, listed in families.items() for line in section(family, listed)]

    def to_dict(self) -> dict[str, Any]:
        rows = ((r.name, r.family, r.fidelity.label, r.summary) for r in self.rules)
        return {"rules": records(("name", "family", "fidelity", "summary"), rows)}
