"""Rules and passes: pure functions that propose, and never edit."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias, TypeVar

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.rewrite.view import View

T = TypeVar("T")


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


class DeclinedError(Exception):
    """The pattern is there, but the rewrite would be wrong or unwise. The message says why."""


def require(condition: object, reason: str) -> None:
    """A guard, and its line in `--explain`."""
    if not condition:
        raise DeclinedError(reason)


def known(value: T | None, reason: str) -> T:
    """A guard that hands back what it found."""
    if value is None:
        raise DeclinedError(reason)
    return value


def require_unshared(*tensors: Tensor) -> None:
    for tensor in tensors:
        require(len(tensor.readers) == 1, "a value in between has another reader, or is an output")


class Proposal(NamedTuple):
    """A new value for each of some tensors. Ops that nothing reads afterwards go."""

    site: Op
    values: Mapping[Tensor, Tensor]
    is_exact: bool = False  # here, although the rule as a whole may round


class Refusal(NamedTuple):
    site: Op
    reason: str


Replacement: TypeAlias = Tensor | Sequence[Tensor] | Proposal | None
"""What the outputs of a pattern's last op equal, or None where the pattern is not there."""


class Rule:
    """What `--only`, `--skip`, `--explain` and the catalogue know."""

    def __init__(self, function: Callable[..., object], fidelity: Fidelity) -> None:
        self.name = function.__name__
        self.fidelity = fidelity
        self.family = function.__module__.rpartition(".")[2]
        summary, _, details = (function.__doc__ or "").strip().partition("\n\n")
        self.summary, self.details = " ".join(summary.split()), " ".join(details.split())


class LocalRule(Rule):
    """Its parameters are a chain of views, each of which feeds the next."""

    def __init__(
        self,
        function: Callable[..., Replacement],
        fidelity: Fidelity,
        scope: Mapping[str, object] | None = None,
    ) -> None:
        """`scope` holds the local names that annotations may use."""
        super().__init__(function, fidelity)
        self.function = function
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.pattern = [self._view(parameter, scope or {}) for parameter in parameters]

    def _view(self, parameter: str, scope: Mapping[str, object]) -> type[View]:
        view = self.function.__annotations__.get(parameter)
        if isinstance(view, str):
            # `typing.get_type_hints` would compile each annotation, at every start.
            name, *attributes = view.strip("'\"").split(".")
            view = scope.get(name) or self.function.__globals__.get(name)
            for attribute in attributes:
                view = getattr(view, attribute, None)
        if not (isinstance(view, type) and issubclass(view, View)):
            raise TypeError(f"parameter '{parameter}' of {self.name} needs a View as its type")
        return view

    def chains(self, views: tuple[View, ...]) -> Iterator[tuple[View, ...]]:
        """Every way to extend the end of the pattern back to its start."""
        if len(views) == len(self.pattern):
            yield views
            return
        wanted = self.pattern[-1 - len(views)]
        for source in views[0].sources:
            if previous := wanted.of(source.producer):
                yield from self.chains((previous, *views))

    def propose(self, views: Sequence[View]) -> Proposal | None:
        replacement, root = self.function(*views), views[-1].op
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
    values, the driver counts it as lossy.
    """
    scope = sys._getframe(1).f_locals  # a view may be defined beside its rule, in a function
    return lambda function: LocalRule(function, fidelity, scope)


def graph_pass(fidelity: Fidelity) -> Callable[[PassFunction], GraphPass]:
    return lambda function: GraphPass(function, fidelity)
