"""What `optimize` did."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tflite_post.format import ModelBytes
from tflite_post.ir.ports import SIDES
from tflite_post.passes.memory.arena import ArenaReport
from tflite_post.report.base import BaseReport, records
from tflite_post.report.comparison import Comparison
from tflite_post.report.summary import Summary
from tflite_post.report.text import abridged, change, section, share, table
from tflite_post.rewrite import Fidelity
from tflite_post.rewrite.log import Log

_WAYS_OUT = ("--lossy", "--target litert")
_MAX_PORTS = 24


class Report(BaseReport):
    def __init__(
        self, before: Summary, after: Summary, log: Log, notes: list[str], explain: bool
    ) -> None:
        self.before, self.after, self.notes, self.explain = before, after, notes, explain
        self.fired = [(name, kind.label, count) for (name, kind), count in log.fired.most_common()]
        self.fidelity = max((fidelity for _, fidelity in log.fired), default=Fidelity.EXACT).label
        self.declined = list(dict.fromkeys((d.code, str(d.place), str(d)) for d in log.declined))
        allowed = {(d.option, str(d.place)) for d in log.declined if d.option}
        self.ways_out = Counter(sorted(option for option, _ in allowed))  # with the ops for each
        self.arena: ArenaReport | None = None
        self.check: Comparison | None = None

    def keep_original(self, note: str) -> None:
        self.after, self.fired, self.fidelity, self.notes = self.before, [], "exact", [note]
        if arena := self.arena:
            self.arena = arena._replace(
                after=arena.before,
                after_is_measured=arena.before_is_measured,
                macs_after=arena.macs_before,
            )

    def size_rows(self) -> list[tuple[str, ...]]:
        before, after = self.before.ops, self.after.ops
        totals = [
            ("bytes", self.before.size, self.after.size),
            ("ops", before.total(), after.total()),
        ]
        if arena := self.arena:
            totals[:0] = [
                ("arena", arena.before, arena.after),
                ("multiply-accumulates", arena.macs_before, arena.macs_after),
            ]
        kinds = sorted(before | after, key=lambda k: (after[k] - before[k], -after[k], k))
        by_kind = [(f"  {kind}", before[kind], after[kind]) for kind in kinds]
        return [
            ("", "before", "after", ""),
            *((name, f"{old:,}", f"{new:,}", share(old, new)) for name, old, new in totals),
            *((name, f"{old:,}", f"{new:,}", change(old, new)) for name, old, new in by_kind),
        ]

    def lines(self) -> list[str]:
        lines = table(self.size_rows(), "<>>>")
        for side in SIDES:
            rows = self.after.port_rows(side, self.before)
            quantized = sum(bool(row[-1]) for row in rows)  # callers need every scale
            shown = abridged(table(rows, "<<<<"), len(rows) if quantized else _MAX_PORTS)
            lines += section(f"{side.title()}s", shown)
        fired = ((name, count, kind) for name, kind, count in self.fired)
        lines += section("Rules", table(fired, "<><"))
        lines += section("Declined", self._declined_lines() if self.explain else [])
        lines += section("Notes", self.remarks())
        return lines + (self.check.lines() if self.check is not None else ["", "Check: not run"])

    def remarks(self) -> list[str]:
        caveats = [_caveat(self.arena)] if self.arena else []
        return [*self.notes, *caveats, *([] if self.explain else self._hints())]

    def page(self, model_name: str = "model", files: Sequence[ModelBytes] = ()) -> str:
        from tflite_post.report.page import optimization_page

        return optimization_page(self, model_name, files)

    def declined_sites(self) -> dict[tuple[str, str], list[str]]:
        """By rule and reason."""
        sites: dict[tuple[str, str], list[str]] = {}
        for name, site, reason in self.declined:
            sites.setdefault((name, reason), []).append(site)
        return dict(sorted(sites.items()))

    def _declined_lines(self) -> list[str]:
        return [
            line
            for (name, reason), found in self.declined_sites().items()
            for line in (f"{name}: {reason}", *(f"    at {site}" for site in abridged(found, 3)))
        ]

    def _hints(self) -> list[str]:
        return [
            f"{option} would allow more rewrites ({self.ways_out[option]}); --explain lists them."
            for option in _WAYS_OUT
            if self.ways_out[option]
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "fidelity": self.fidelity,
            "rules": records(("name", "fidelity", "count"), self.fired),
            "declined": records(("rule", "op", "reason"), self.declined * self.explain),
            "notes": self.notes,
            "arena": self.arena and self.arena._asdict(),
            "check": None if self.check is None else self.check.to_dict(),
        }


def _caveat(arena: ArenaReport) -> str:
    are_measured = arena.before_is_measured, arena.after_is_measured
    before, after = ("measured" if is_measured else "estimated" for is_measured in are_measured)
    how = before if before == after else f"{before} before and {after} after"
    return (
        f"The arena was {how} for TFLite Micro's 64-bit reference kernels. A vendor's kernels "
        "need scratch of their own: --arena-margin leaves room for it."
    )
