"""The catalogue: one family of rules a file."""

from __future__ import annotations

from tflite_post.rewrite import Rule
from tflite_post.rules import clamps, redundancy

RULES: tuple[Rule, ...] = tuple(
    rule
    for family in (redundancy, clamps)
    for rule in vars(family).values()
    if isinstance(rule, Rule)
)
"""Where two rules fit one op, the earlier is tried first."""
