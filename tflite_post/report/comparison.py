"""The outcome of the check."""

from typing import Any

from tflite_post.report.base import BaseReport, finite
from tflite_post.report.text import abridged, section
from tflite_post.validate.verdict import Check, Gap, Verdict


class Comparison(BaseReport):
    """True unless the models differ."""

    def __init__(self, check: Check) -> None:
        self.verdict: Verdict = check.verdict
        self.faults = check.faults
        self.suspects = check.suspects
        self.checked = check.checked
        self.left_out = check.left_out
        self.gaps = check.gaps
        self.output_gaps = check.output_gaps
        self.top1_agreement = check.top1_agreement

    def __bool__(self) -> bool:
        return self.verdict is not Verdict.DIFFERENT

    def lines(self) -> list[str]:
        lines = abridged(self.faults, 5)
        for where, gaps in (("a changed region", self.gaps), ("the outputs", self.output_gaps)):
            if largest := max(gaps, key=lambda gap: gap.relative, default=None):
                lines.append(f"Largest error of {where}: {largest}.")
        lines += self.agreement()
        lines += [f"Not checked: {line}" for line in abridged(self.left_out, 5)]
        return section(f"Check: {self.verdict}", [*lines, *self.checked])

    def agreement(self) -> list[str]:
        share = self.top1_agreement
        return [] if share is None else [f"Top-1 agreement on your samples: {share:.1%}."]

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict.value,
            "faults": self.faults,
            "checked": self.checked,
            "left_out": self.left_out,
            "stretch_errors": list(map(_gap, self.gaps)),
            "output_errors": list(map(_gap, self.output_gaps)),
            "top1_agreement": self.top1_agreement,
        }


def _gap(gap: Gap) -> dict[str, Any]:
    return {
        "tensor": gap.tensor,
        "error": finite(gap.error),
        "relative": finite(gap.relative),
        "steps": gap.steps,
    }
