"""Where a model must still run."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_post.analysis.features import features, holds
from tflite_post.analysis.kinds import data_position
from tflite_post.analysis.operator_table import ROWS
from tflite_post.analysis.versions import (
    Runtime,
    first_runtime,
    format_runtime,
    oldest_runtime,
    required_version,
)
from tflite_post.ir import Model, Op

ALWAYS_PORTABLE = (1, 14, 0)
_WAY_OUT = "--target litert allows it"


def runs_on_micro(op: Op) -> bool:
    """Whether TFLite Micro computes a builtin op as LiteRT does."""
    conditions = ROWS[op.kind][2].split() if op.kind in ROWS else ()
    found = features(op)
    return any(holds(condition, found) for condition in conditions)


def describe(op: Op) -> str:
    """An op's kind with the type of its data."""
    x = op.optional_input(data_position(op.kind))
    return f"{x.dtype.label} {op.label}" if x else op.label


class Target:
    """Decides which new ops a rewrite of `model` may bring in."""

    def __init__(self, model: Model, name: str, runtime: Runtime | None = None) -> None:
        self.name = name
        self.runtime = runtime
        self._newest_runtime = max(oldest_runtime(model), ALWAYS_PORTABLE)
        self._newest_version: dict[str, int] = {}
        for op in model.ops():
            self._newest_version[op.kind] = max(op.version, self._newest_version.get(op.kind, 0))

    def version_for(self, op: Op, replaced: Sequence[Op]) -> int:
        """An op that needs no more than the one it replaces keeps that one's version."""
        needed = required_version(op)
        for old in replaced:
            if old.kind == op.kind and needed == required_version(old):
                return old.version
        return needed

    def objection(self, op: Op, replaced: Sequence[Op]) -> str | None:
        """Why `op` may not take the place of the ops in `replaced`, if it may not."""
        if op.is_custom:
            return None  # rules bring in none that the model does not have
        alike = [old for old in replaced if old.kind == op.kind]
        needs = first_runtime(op.kind, op.version) or self._newest_runtime
        named = f"{op.kind} version {op.version}"
        if self.runtime and needs > self.runtime:
            return f"{named} needs runtime {format_runtime(needs)}, which is past --runtime"
        if self.name == "litert":
            return None
        if not runs_on_micro(op) and all(map(runs_on_micro, alike)):
            return f"TFLite Micro lacks this form of {describe(op)}; {_WAY_OUT}"
        if self.name == "micro":
            return None
        newest = max((old.version for old in alike), default=self._newest_version.get(op.kind))
        if newest is not None and op.version > newest:
            return f"it would raise {op.kind} from version {newest} to {op.version}; {_WAY_OUT}"
        if needs > self._newest_runtime:
            return f"{named} needs runtime {format_runtime(needs)}, newer than the rest; {_WAY_OUT}"
        return None
