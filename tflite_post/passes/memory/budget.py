"""What a user asks of the planner."""

from __future__ import annotations

from typing import NamedTuple


class Budget(NamedTuple):
    arena: int | None  # the most that it may take
    wants_least: bool  # or else the cheapest plan that fits
    extra_macs: float  # as a share of the model's own
