"""Rules and passes: pure functions that propose, and never edit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.rewrite.guards import DeclinedError
from tflite_post.rewrite.pattern import Match, Pattern


class Fidelity(IntEnum):
    EXACT = 0
    """Bit-identical on the builtin kernels."""
    ROUNDING = 1
    """Float32 arithmetic is reassociated."""
    LOSSY = 2
    """A quantized or float16 value is rounded anew, or a saturation disappears."""

    @property
    def label(self) -> str:
        return self.name.lower()


class Proposal(NamedTuple):
    """A new value for each of some tensors. Ops that nothing reads afterwards go."""

    site: Op
    values: Mapping[Tensor, Tensor]
    is_exact: bool = False  # here, although the rule as a whole may round
    keeps_arithmetic: bool = False  # the same kernels get the same numbers, NaN included
    steps: Sequence[tuple[LocalRule, bool]] = ()  # the rules that it combines, each with `is_exact`


class Refusal(NamedTuple):
    site: Op
    reason: str
    option: str = ""

    @classmethod
    def of(cls, site: Op, error: DeclinedError) -> Refusal:
        return cls(site, str(error), error.option)


Replacement: TypeAlias = Tensor | Sequence[Tensor] | Proposal | None
"""What the outputs of a pattern's last op equal, or None where the pattern is not there."""


class Rule:
    """What `--only`, `--skip`, `--explain` and the catalogue know."""

    def __init__(
        self, function: Callable[..., object], fidelity: Fidelity, family: str = ""
    ) -> None:
        self.name = function.__name__
        self.fidelity = fidelity
        self.family = family or function.__module__.rpartition(".")[2]
        summary, _, details = (function.__doc__ or "").strip().partition("\n\n")
        self.summary, self.details = " ".join(summary.split()), " ".join(details.split())


class LocalRule(Rule):
    """Its parameters are its pattern."""

    def __init__(self, function: Callable[..., Replacement], fidelity: Fidelity) -> None:
        super().__init__(function, fidelity)
        self.function = function
        self.pattern = Pattern(function)

    def propose(self, root: Op, match: Match) -> Proposal | None:
        replacement = self.function(*match)
        if replacement is None or isinstance(replacement, Proposal):
            return replacement
        values = [replacement] if isinstance(replacement, Tensor) else replacement
        return Proposal(root, dict(zip(root.outputs, values, strict=True)))


PassFunction: TypeAlias = Callable[[Graph], Iterable[Proposal | Refusal]]


class GraphPass(Rule):
    """A generator over a sorted graph. Each proposal is settled before it resumes."""

    def __init__(self, function: PassFunction, fidelity: Fidelity) -> None:
        super().__init__(function, fidelity)
        self.function = function


def rule(fidelity: Fidelity) -> Callable[[Callable[..., Replacement]], LocalRule]:
    """Makes a rule of a function whose docstring starts with `before  =>  after`.

    `fidelity` is what holds for float32. Where a rule that rounds meets quantized or float16
    values, the engine counts it as lossy.
    """
    return lambda function: LocalRule(function, fidelity)


def graph_pass(fidelity: Fidelity) -> Callable[[PassFunction], GraphPass]:
    return lambda function: GraphPass(function, fidelity)
