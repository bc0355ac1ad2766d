"""What all reports share."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from tflite_post.format import ModelBytes


class BaseReport:
    """Prints as text, or as JSON where that was asked for."""

    prints_json = False

    def lines(self) -> list[str]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """As `schemas/report.schema.json` describes it."""
        raise NotImplementedError

    def page(self, model_name: str = "model", files: Sequence[ModelBytes] = ()) -> str:
        """As one self-contained HTML file. `files` are the models before and after a change."""
        raise NotImplementedError

    def present(
        self,
        as_json: bool,
        html: str | os.PathLike[str] | None = None,
        source: object = None,
        files: Sequence[ModelBytes] = (),
    ) -> None:
        """A page is named after `source`, if that is a path."""
        self.prints_json = as_json
        if html is not None:
            name = os.path.basename(source) if isinstance(source, str | os.PathLike) else "model"
            ModelBytes([self.page(name, files).encode()]).save(html)

    def to_json(self) -> str:
        import json

        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        return self.to_json() if self.prints_json else "\n".join(self.lines()).strip("\n")

    __repr__ = __str__


def records(keys: Sequence[str], rows: Iterable[Sequence[object]]) -> list[dict[str, object]]:
    return [dict(zip(keys, row, strict=True)) for row in rows]


def finite(number: float | None) -> float | None:
    """JSON has no infinity."""
    return number if number is not None and abs(number) < float("inf") else None
