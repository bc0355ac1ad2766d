"""Replaces the ops that a target does not support. A lowering is a rule like any other."""

from tflite_post.passes.legalize import lowerings, vendor_lowerings
from tflite_post.rewrite.rule import LocalRule

FAMILIES = (lowerings, vendor_lowerings)
LOWERINGS = tuple(
    rule for family in FAMILIES for rule in vars(family).values() if isinstance(rule, LocalRule)
)
"""Of two that are equally faithful and short, the earlier is taken."""
