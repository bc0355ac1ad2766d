"""What all reports share."""

from __future__ import annotations

from typing import Any


class BaseReport:
    """Prints as text, or as JSON where that was asked for."""

    prints_json = False

    def lines(self) -> list[str]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """As `schemas/report.schema.json` describes it."""
        raise NotImplementedError

    def to_json(self) -> str:
        import json

        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        return self.to_json() if self.prints_json else "\n".join(self.lines()).strip("\n")

    __repr__ = __str__


def finite(number: float | None) -> float | None:
    """JSON has no infinity."""
    return number if number is not None and abs(number) < float("inf") else None
