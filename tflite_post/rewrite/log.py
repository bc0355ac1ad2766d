"""What the passes did to a model, for the report and for the check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tflite_post.diagnostic import Diagnostic
from tflite_post.ir import Graph, Op
from tflite_post.rewrite.rule import Fidelity


class Site(NamedTuple):
    """A rule at an op of the file that was read. Without an op, it is that rule anywhere."""

    rule: str
    graph: int | None = None
    op: int | None = None


class Log:
    def __init__(self) -> None:
        self.fired: Counter[tuple[str, Fidelity]] = Counter()
        self.declined: list[Diagnostic] = []
        self.sites: list[Site] = []  # of the engine's rewrites, in order
        self.growth = 0  # of the file, in bytes by estimate
        # The rules that touched each op, by its graph and its number in the file that was read.
        self.touched: dict[Graph, dict[int, frozenset[tuple[str, Fidelity]]]] = {}

    def copy(self) -> Log:
        other = Log()
        other.fired, other.sites = self.fired.copy(), self.sites.copy()
        other.touched = {graph: touched.copy() for graph, touched in self.touched.items()}
        return other

    def record(self, name: str, fidelity: Fidelity, graph: Graph, ops: Iterable[Op]) -> None:
        self.fired[name, fidelity] += 1
        touched = self.touched.setdefault(graph, {})
        # New ops stand for the first of `ops`, so that one answers for all that went into them.
        origins = [op.origin for op in ops if op.origin is not None]
        for origin in origins:
            touched[origin] = touched.get(origin, frozenset()) | {(name, fidelity)}
            touched[origins[0]] |= touched[origin]
