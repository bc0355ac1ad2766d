"""What some ops or a whole model cost, and the one comparison that decides every rewrite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

from tflite_post.ir import Op
from tflite_post.rewrite.guards import DeclinedError

Measure = Literal["unsupported", "time", "arena", "ops", "bytes"]

_RISES: dict[Measure, str] = {
    "unsupported": "it would leave more ops that the target does not support",
    "time": "it would take longer on the target",
    "ops": "it would leave more ops than before",
    "bytes": "the file would grow by about {} bytes",
    "arena": "it would need a larger arena",
}


class Harm(NamedTuple):
    """What a device does badly. Each count outweighs all that follow it."""

    wrong: int = 0
    refused: int = 0
    fallbacks: int = 0
    reason: str = ""
    shields: Callable[[Op], bool] | None = None  # the ops that keep it away while they stay


class Cost(NamedTuple):
    unsupported: int = 0  # ops that the target does not run
    time: float = 0  # in the target's own unit
    arena: int = 0
    ops: int = 0
    bytes: int = 0
    harms: Mapping[Hashable, Harm] = MappingProxyType({})  # by device, or by fault

    def added_harms(self, before: Cost) -> list[Harm]:
        return [h for key, h in self.harms.items() if h[:3] > before.harms.get(key, Harm())[:3]]

    def added_wrongs(self, before: Cost) -> list[Harm]:
        return [h for key, h in self.harms.items() if h.wrong > before.harms.get(key, Harm()).wrong]

    def union(self, other: Cost) -> Cost:
        """The higher of the two in each measure."""
        harms = {**self.harms, **other.harms}
        harms |= {k: harm for k, harm in self.harms.items() if harm[:3] > harms[k][:3]}
        return Cost(harms=harms, **{m: max(getattr(self, m), getattr(other, m)) for m in _RISES})


class Goal(NamedTuple):
    """The measures that the user wants lower, the most important first. No other may rise."""

    priorities: Sequence[Measure] = ("unsupported", "time")

    def gain(self, before: Cost, after: Cost) -> Measure | None:
        """The priority that falls, if one does. Raises DeclinedError if `after` is worse."""
        if wrongs := after.added_wrongs(before):  # no gain is worth a wrong result
            raise DeclinedError(wrongs[0].reason)
        for measure in (*self.priorities, *_RISES):
            rise = getattr(after, measure) - getattr(before, measure)
            if rise > 0:
                raise DeclinedError(_RISES[measure].format(rise))
            if rise < 0 and measure in self.priorities:
                return measure
        if harms := after.added_harms(before):
            raise DeclinedError(harms[0].reason)
        return None


class CostModel(Protocol):
    """What the engine asks of a target."""

    def cost(self, ops: Collection[Op]) -> Cost: ...

    def admit(self, new_ops: Collection[Op], old_ops: Collection[Op]) -> None:
        """Raises DeclinedError if one of the new ops may not take the place of the old ones."""
