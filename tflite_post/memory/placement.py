"""Giving each tensor its offset in the arena."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.memory.lifetimes import Life, lifetimes
from tflite_post.memory.sharing import Block, Owner, blocks

_EFFORT = 1_000_000  # pairs of blocks looked at in one search for a better plan
_TRIALS_PER_BLOCK = 4


class Placement(NamedTuple):
    size: int
    offsets: dict[Owner, int]


def greedy(graph: Graph, ops: Sequence[Op], plan: Mapping[Owner, int] | None = None) -> Placement:
    """What TFLite Micro does with all that a plan leaves to it.

    The largest comes first, and of equals the last in the file.
    """
    lives = lifetimes(graph, ops)
    listed = Graph.borrowing(graph.inputs, ops, graph.outputs).tensors()
    owners: list[Owner] = [owner for owner in (*listed, *ops) if owner in lives]
    packing = _Packing([{owner: 0} for owner in owners], lives)
    fixed = {number: plan[owner] for number, owner in enumerate(owners) if plan and owner in plan}
    order = [number for number in packing.largest_first() if number not in fixed]
    return packing.placement(packing.first_fit(order, fixed))


def offline(graph: Graph, ops: Sequence[Op], shares: bool, is_thorough: bool) -> Placement:
    """Our own plan: the best of a few orders, which a thorough search goes on improving."""
    lives = lifetimes(graph, ops)
    packing = _Packing(blocks(graph, ops, lives, shares), lives)
    best = min(map(packing.first_fit, packing.orders()), key=packing.size)
    return packing.placement(packing.improved(best) if is_thorough else best)


_Bases = dict[int, int]
"""The offset of each block, by its number, in the order of placing."""

_KEYS: tuple[Callable[[list[Life]], float], ...] = (
    lambda lives: 0,
    lambda lives: -sum(life.size * (life.last - life.first + 1) for life in lives),
    lambda lives: -max(life.last for life in lives),
    lambda lives: min(life.first for life in lives),
    lambda lives: max(life.last for life in lives) - min(life.first for life in lives) < 8,
)
"""By size alone, by area, the last first, the first first, and the long-lived first."""


class _Packing:
    def __init__(self, found: Sequence[Block], lives: Mapping[Owner, Life]) -> None:
        self.blocks, self.lives = found, lives
        self.sizes = [max(at + lives[m].size for m, at in block.items()) for block in found]
        self.barred = _barred_distances(found, lives)

    def size(self, bases: _Bases) -> int:
        return max((base + self.sizes[number] for number, base in bases.items()), default=0)

    def placement(self, bases: _Bases) -> Placement:
        offsets = {m: base + at for n, base in bases.items() for m, at in self.blocks[n].items()}
        return Placement(self.size(bases), offsets)

    def largest_first(self) -> list[int]:
        """Of equals, the last."""
        return sorted(range(len(self.blocks)), key=self.sizes.__getitem__)[::-1]

    def orders(self) -> Iterator[list[int]]:
        by_size = self.largest_first()
        lives = [[self.lives[member] for member in block] for block in self.blocks]
        for key in _KEYS:
            yield sorted(by_size, key=list(map(key, lives)).__getitem__)
        yield sorted(by_size, key=lambda number: _former_offset(self.blocks[number]))

    def first_fit(self, order: Sequence[int], fixed: _Bases | None = None) -> _Bases:
        """Each block at the lowest offset where none of its tensors meets another."""
        bases = dict(fixed or {})
        for number in order:
            barred = [
                (bases[other] + low, bases[other] + high)
                for other, low, high in self.barred[number]
                if other in bases
            ]
            base = 0
            for low, high in sorted(barred):
                if base <= low:
                    break
                if base < high:
                    base = high
            bases[number] = base
        return bases

    def improved(self, best: _Bases) -> _Bases:
        """Again and again, place sooner a block at the top of the arena, or one beside it."""
        random, cost = Random(0), self._cost(best)
        pairs = sum(map(len, self.barred)) + len(best)
        for _ in range(min(_EFFORT // (pairs + 1), _TRIALS_PER_BLOCK * len(best))):
            top = random.choice([n for n, base in best.items() if base + self.sizes[n] == cost[0]])
            near = {top, *(other for other, _, _ in self.barred[top])}
            order = list(best)
            places = [place for place, number in enumerate(order) if number in near]
            ahead, behind = sorted(random.choices(places, k=2))
            order.insert(ahead, order.pop(order.index(top) if random.random() < 0.5 else behind))
            trial = self.first_fit(order)
            if (trial_cost := self._cost(trial)) <= cost:
                best, cost = trial, trial_cost
        return best

    def _cost(self, bases: _Bases) -> list[int]:
        """The highest ends. With several peaks, lowering one is progress too."""
        return sorted((base + self.sizes[n] for n, base in bases.items()), reverse=True)[:4]


def _former_offset(block: Block) -> float:
    """In a plan that the model came with, which is a good order to start from."""
    offsets = (m.arena_offset for m in block if isinstance(m, Tensor) and m.arena_offset >= 0)
    return min(offsets, default=math.inf)


def _barred_distances(
    found: Sequence[Block], lives: Mapping[Owner, Life]
) -> list[list[tuple[int, int, int]]]:
    """For each block, `(other, low, high)`: it must not start between that far above the other."""
    members = sorted(
        (lives[member], number, at)
        for number, block in enumerate(found)
        for member, at in block.items()
    )
    barred: list[list[tuple[int, int, int]]] = [[] for _ in found]
    live: list[tuple[Life, int, int]] = []
    for life, number, at in members:
        live = [member for member in live if member[0].last >= life.first]
        for other_life, other, other_at in live:
            if other != number:
                low, high = other_at - at - life.size, other_at - at + other_life.size
                barred[number].append((other, low, high))
                barred[other].append((number, -high, -low))
        live.append((life, number, at))
    return list(map(_merged, barred))


def _merged(spans: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    merged: list[tuple[int, int, int]] = []
    for other, low, high in sorted(spans):
        if merged and merged[-1][0] == other and low < merged[-1][2]:
            merged[-1] = other, merged[-1][1], max(high, merged[-1][2])
        else:
            merged.append((other, low, high))
    return merged
