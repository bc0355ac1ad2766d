"""A device, as the forms of ops that it gets wrong, refuses, or leaves to a slower path."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from copy import copy
from enum import IntEnum
from typing import NamedTuple

from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Graph, Op
from tflite_post.ops import flex
from tflite_post.ops.features import holds
from tflite_post.rewrite.cost import Harm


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
    """A form that a device handles badly. A `condition` in words is one of `ops.features`."""

    severity: Severity
    kinds: str | frozenset[str]
    condition: str | Callable[[Op], object] = "any"
    form: str = ""  # what follows the op's kind in a message


_FLEX = Limit(REFUSED, "", form="without the Flex delegate")


class GraphLimit(NamedTuple):
    """A wrong result that no single op shows. `find` describes each place, as far as it matters."""

    find: Callable[[Graph], Iterable[Hashable]]
    consequence: str


class Device:
    """Of an op's limits the mildest counts: what a device does not run, it cannot get wrong."""

    def __init__(
        self,
        name: str,
        limits: Iterable[Limit],
        graph_limits: Iterable[GraphLimit] = (),
        has_one_partition: bool = False,
        minds_fallbacks: bool = True,
    ) -> None:
        self.name, self.graph_limits = name, tuple(graph_limits)
        self.has_one_partition, self.minds_fallbacks = has_one_partition, minds_fallbacks
        self._by_kind: dict[str, list[Limit]] = defaultdict(list)
        for limit in sorted(limits, key=lambda limit: limit.severity):
            for kind in limit.kinds.split() if isinstance(limit.kinds, str) else limit.kinds:
                self._by_kind[kind].append(limit)

    def without_fallbacks(self) -> Device:
        """The same device, for a target that only asks it to stay right."""
        other = copy(self)
        other.minds_fallbacks = False
        return other

    def limit(self, op: Op) -> Limit | None:
        """What is malformed, or of unknown rank, cannot be judged."""
        if op.kind.startswith(flex.PREFIX):
            return _FLEX
        if not op.is_opaque:
            for limit in self._by_kind.get(op.kind, ()):
                test = limit.condition
                if holds(test, op) if isinstance(test, str) else test(op):
                    return limit
        return None

    def falls_back(self, op: Op) -> bool:
        return (limit := self.limit(op)) is not None and limit.severity is FALLBACK

    def complaint(self, op: Op) -> str | None:
        limit = self.limit(op)
        return limit and f"{self.name} {_VERBS[limit.severity]} {op.kind} {limit.form}".rstrip()

    def harm(self, ops: Iterable[Op]) -> Harm | None:
        """One wrong or refused op spoils a model, while ops on a slower path add up."""
        if not (found := {op: limit.severity for op in ops if (limit := self.limit(op))}):
            return None
        severities = list(found.values())
        fallbacks = severities.count(FALLBACK) * self.minds_fallbacks
        reason = self.complaint(max(found, key=found.__getitem__)) or ""
        return Harm(WRONG in severities, REFUSED in severities, fallbacks, reason)

    def graph_harms(self, graph: Graph) -> Iterator[tuple[Hashable, Harm]]:
        """Those that no single op shows, each under a key by which it can be recognized."""
        for limit in self.graph_limits:
            for place, count in Counter(limit.find(graph)).items():
                yield (limit, place), Harm(wrong=count, reason=limit.consequence)
        if self.has_one_partition:
            yield from enumerate(self._partition_harms(graph))

    def _partition_harms(self, graph: Graph) -> tuple[Harm, Harm]:
        """An op that it mishandles does no harm while it lies outside the delegated partition."""
        ops = [op for op in graph.ops if not (op.outputs and is_weight(op.out))]
        severities = {op: limit.severity for op in ops if (limit := self.limit(op))}
        taken = {op for op in ops if not op.is_opaque and severities.get(op) is not FALLBACK}
        flex_ops = [op for op in ops if op.kind.startswith(flex.PREFIX)]
        delegated = largest_partition(ops, taken.difference(flex_ops))
        worst = max((severities.get(op, 0) for op in (*delegated, *flex_ops)), default=0)
        exposure = f"an op that {self.name} cannot handle would move onto it"
        left = (len(ops) - len(delegated)) * self.minds_fallbacks
        return (
            Harm(worst is WRONG, worst > FALLBACK, reason=exposure, shields=self.falls_back),
            Harm(fallbacks=left, reason=f"{self.name} would leave more ops to the CPU"),
        )


def largest_partition(ops: Iterable[Op], taken: Container[Op]) -> list[Op]:
    """As the runtime finds it: the two sides take turns, each running all that it can."""
    turns: dict[Op | None, int] = {}
    partitions: dict[int, list[Op]] = defaultdict(list)
    for op in ops:
        first = turns.setdefault(None, int(op not in taken))  # the side of the first op begins
        ready = max((turns.get(tensor.producer, first) for tensor in op.operands), default=first)
        turns[op] = turn = ready + (ready + (op not in taken)) % 2
        if op in taken:
            partitions[turn].append(op)
    return max((partitions[turn] for turn in sorted(partitions)), key=len, default=[])
