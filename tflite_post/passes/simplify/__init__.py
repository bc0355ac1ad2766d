"""The catalogue: one family of rules a file."""

from tflite_post.passes.simplify import (
    arithmetic,
    casts,
    clamps,
    constants,
    dilation,
    flex,
    folds,
    joins,
    larq,
    layout,
    pads,
    quantization,
    redundancy,
    reshapes,
    spelled_out,
    transposes,
)
from tflite_post.rewrite import Rule

FAMILIES = (
    redundancy,
    constants,
    spelled_out,
    clamps,
    casts,
    quantization,
    arithmetic,
    folds,
    transposes,
    reshapes,
    pads,
    joins,
    dilation,
    larq,
    flex,
    layout,
)
RULES: tuple[Rule, ...] = tuple(
    rule for family in FAMILIES for rule in vars(family).values() if isinstance(rule, Rule)
)
"""Where two rules fit one op, the earlier is tried first."""
