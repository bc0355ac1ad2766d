"""A device, as the forms of ops that it gets wrong, refuses, or leaves to a slower path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import NamedTuple

from tflite_post.analysis.features import holds
from tflite_post.ir import Graph, Op


class Severity(IntEnum):
    FALLBACK = 1
    """The op runs, on the CPU or on a much slower kernel."""
    REFUSED = 2
    """The model does not load, or aborts."""
    WRONG = 3
    """The model runs, and gives wrong numbers."""


FALLBACK, REFUSED, WRONG = Severity
_VERBS = {FALLBACK: "does not accelerate", REFUSED: "refuses", WRONG: "miscomputes"}


class Limit(NamedTuple):
    """A form that a device handles badly. A `condition` in words is one of `analysis.features`."""

    severity: Severity
    kinds: str | frozenset[str]
    condition: str | Callable[[Op], object] = "any"
    form: str = ""  # what follows the op's kind in a message

    def applies(self, op: Op) -> bool:
        test = self.condition
        return holds(test, op) if isinstance(test, str) else bool(test(op))


class GraphLimit(NamedTuple):
    """A wrong result that no single op shows. `find` describes each place, as far as it matters."""

    find: Callable[[Graph], Iterable[Hashable]]
    consequence: str


class Device:
    def __init__(
        self, name: str, limits: Iterable[Limit], graph_limits: Iterable[GraphLimit] = ()
    ) -> None:
        self.name, self.graph_limits = name, tuple(graph_limits)
        self.limits = sorted(limits, key=lambda limit: -limit.severity)
        self._by_kind: dict[str, list[Limit]] = defaultdict(list)
        for limit in self.limits:
            for kind in limit.kinds.split() if isinstance(limit.kinds, str) else limit.kinds:
                self._by_kind[kind].append(limit)

    def without_fallbacks(self) -> Device:
        limits = (limit for limit in self.limits if limit.severity > FALLBACK)
        return Device(self.name, limits, self.graph_limits)

    def limit(self, op: Op) -> Limit | None:
        """The worst that applies. What is malformed, or of unknown rank, cannot be judged."""
        if not op.is_opaque:
            for limit in self._by_kind.get(op.kind, ()):
                if limit.applies(op):
                    return limit
        return None

    def describe(self, op: Op, limit: Limit) -> str:
        return f"{self.name} {_VERBS[limit.severity]} {op.kind} {limit.form}".rstrip()

    def regression(self, new_ops: Iterable[Op], old_ops: Iterable[Op]) -> str | None:
        """What would be worse here with the new ops than it is with the old ones."""
        after = [(limit, op) for op in new_ops if (limit := self.limit(op))]
        if not after:
            return None
        before = [limit.severity for limit in map(self.limit, old_ops) if limit]
        if _harm([limit.severity for limit, _ in after]) <= _harm(before):
            return None
        limit, op = max(after, key=lambda pair: pair[0].severity)
        return self.describe(op, limit)


def _harm(severities: list[Severity]) -> tuple[bool, bool, int]:
    """One wrong or refused op spoils a model, while ops on a slower path add up."""
    return WRONG in severities, REFUSED in severities, severities.count(FALLBACK)
