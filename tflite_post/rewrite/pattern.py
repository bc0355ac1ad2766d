"""A rule's parameters as a pattern, and the places where patterns match."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Generic, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from tflite_post.ir import Op, Tensor
from tflite_post.rewrite.trail import MAX_STEPS, Trail, trails
from tflite_post.rewrite.view import View

T = TypeVar("T")
Match: TypeAlias = tuple[View | Trail[View], ...]
_Part: TypeAlias = type[View] | tuple[type[View], ...]
"""A view, or those that the steps of a trail may have."""
_Context: TypeAlias = tuple[str, frozenset[str], frozenset[str]]
"""An op's kind, those of the ops that feed it, and those of all that a trail could lead from."""


class Pattern:
    """A chain of views, each of which feeds the next: directly, or by way of a `Trail`."""

    def __init__(self, function: Callable[..., object]) -> None:
        parameters = inspect.signature(function).parameters.values()
        *self._lead, root = (_part(function, parameter) for parameter in parameters)
        if isinstance(root, tuple):
            raise TypeError(f"the last parameter of {function.__name__} cannot be a Trail")
        self.root = root
        # The kinds of op that may come next, going back from the root, and those on the way.
        self.feeders: frozenset[str] | None = None
        self.passed: frozenset[str] = frozenset()
        for part in reversed(self._lead):
            if not isinstance(part, tuple):
                self.feeders = frozenset(part.kinds)
                break
            self.passed = self.passed.union(*(view.kinds for view in part))

    def ending_in(self, root: View) -> list[Match]:
        """Every way to extend the root back to the pattern's start, the shortest first."""
        matches: list[Match] = [(root,)]
        for part in reversed(self._lead):
            matches = [
                (found, *match)
                for match in matches
                for source in match[0].sources
                for found in _writers(part, source)
            ]
        return matches


def _writers(part: _Part, tensor: Tensor) -> Iterable[View | Trail[View]]:
    if isinstance(part, tuple):
        return trails(tensor, *part)
    return (view,) if (view := part.of(tensor.producer)) else ()


def _part(function: Callable[..., object], parameter: inspect.Parameter) -> _Part:
    if isinstance(hint := parameter.annotation, str):
        # Only this one is resolved: the return type may be imported for type checkers alone.
        alone = SimpleNamespace(__annotations__={"hint": hint})
        with suppress(NameError):
            hint = get_type_hints(alone, inspect.unwrap(function).__globals__)["hint"]
    is_trail = get_origin(hint) is Trail
    (hint,) = get_args(hint) if is_trail else (hint,)
    views = (is_trail and get_args(hint)) or (hint,)
    if not all(isinstance(view, type) and issubclass(view, View) for view in views):
        raise TypeError(f"'{parameter.name}' of {function.__name__} needs a View as its type")
    return views if is_trail else views[0]


class Matcher(Generic[T]):
    """Finds the patterns that end at an op. Kinds rule most out, before any view is made."""

    def __init__(self, patterns: Mapping[T, Pattern]) -> None:
        self._by_root: dict[str, list[tuple[T, Pattern]]] = defaultdict(list)
        self._passed: dict[str, frozenset[str]] = defaultdict(frozenset)
        self._by_context: dict[_Context, list[tuple[T, Pattern]]] = {}
        for owner, pattern in patterns.items():
            for kind in pattern.root.kinds:
                self._by_root[kind].append((owner, pattern))
                self._passed[kind] |= pattern.passed

    def matches(self, op: Op) -> Iterator[tuple[T, Match]]:
        roots: dict[type[View], View | None] = {}
        for owner, pattern in self._candidates(op):
            if (view := pattern.root) not in roots:
                roots[view] = view.of(op)
            if root := roots[view]:
                for match in pattern.ending_in(root):
                    yield owner, match

    def _candidates(self, op: Op) -> list[tuple[T, Pattern]]:
        context = kind, near, far = _context(op, self._passed[op.kind])
        if context not in self._by_context:
            self._by_context[context] = [
                (owner, pattern)
                for owner, pattern in self._by_root[kind]
                if not pattern.feeders or pattern.feeders & (far if pattern.passed else near)
            ]
        return self._by_context[context]


def _context(op: Op, passed: frozenset[str]) -> _Context:
    ops = {tensor.producer for tensor in op.inputs if tensor and tensor.producer}
    near = far = frozenset([before.kind for before in ops])
    if not passed.isdisjoint(near):
        for _ in range(MAX_STEPS):
            ops = {
                tensor.producer
                for step in ops
                if step.kind in passed
                for tensor in step.inputs[:3]  # its data is one of these
                if tensor and tensor.producer
            }
            if not ops:
                break
            far = far.union([before.kind for before in ops])
    return op.kind, near, far
