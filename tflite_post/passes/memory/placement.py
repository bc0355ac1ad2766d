"""Giving each tensor its offset in the arena."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Array, Graph, Op, Tensor
from tflite_post.passes.memory.lifetimes import Life, lifetimes
from tflite_post.passes.memory.sharing import Block, Owner, blocks

_EFFORT = 20_000  # blocks placed in one search for a better plan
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
    orders = islice(packing.orders(), max(_EFFORT // (3 * len(lives) + 1), 1))
    best = packing.first_fit(next(orders))
    for order in orders:
        best = min(best, packing.first_fit(order, limit=packing.size(best)), key=packing.size)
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
        self.rows = [
            [(lives[m].first, lives[m].last, at, at + lives[m].size) for m, at in block.items()]
            for block in found
        ]
        self.sizes = [max(stop for _, _, _, stop in rows) for rows in self.rows]

    def size(self, bases: _Bases) -> int:
        return max((base + self.sizes[number] for number, base in bases.items()), default=0)

    def placement(self, bases: _Bases) -> Placement:
        offsets = {m: base + at for n, base in bases.items() for m, at in self.blocks[n].items()}
        return Placement(self.size(bases), offsets)

    def largest_first(self) -> list[int]:
        """The blocks by size. Of two that are as large, the later comes first."""
        return sorted(range(len(self.blocks)), key=self.sizes.__getitem__)[::-1]

    def orders(self) -> Iterator[list[int]]:
        by_size = self.largest_first()
        lives = [[self.lives[member] for member in block] for block in self.blocks]
        for key in _KEYS:
            yield sorted(by_size, key=list(map(key, lives)).__getitem__)
        yield sorted(by_size, key=lambda number: _former_offset(self.blocks[number]))

    def first_fit(
        self, order: Sequence[int], fixed: _Bases | None = None, limit: float = math.inf
    ) -> _Bases:
        """Each block at the lowest offset where none of its tensors meets another.

        It stops at the first block that ends past `limit`, since that plan has lost.
        """
        bases = dict(fixed or {})
        sequence = [*bases, *order]
        rows = [row for number in sequence for row in self.rows[number]]
        first, last, start, stop = np.array(rows, np.int64).reshape(-1, 4).T.copy()
        placed = 0
        for number in sequence:
            own = slice(placed, placed + len(self.rows[number]))
            if number not in bases:
                meet = (first[:placed] <= last[own, None]) & (first[own, None] <= last[:placed])
                ours, theirs = np.divmod(meet.ravel().nonzero()[0], placed)
                lows, highs = start[theirs] - stop[own][ours], stop[theirs] - start[own][ours]
                bases[number] = _lowest_outside(lows, highs)
                if bases[number] + self.sizes[number] > limit:
                    break
            start[own] += bases[number]
            stop[own] += bases[number]
            placed = own.stop
        return bases

    def improved(self, best: _Bases) -> _Bases:
        """Again and again, place sooner a block at the top of the arena, or one beside it."""
        random = Random(0)
        for _ in range(min(_EFFORT // (len(best) + 1), _TRIALS_PER_BLOCK * len(best))):
            order, size = list(best), self.size(best)
            top = random.choice([n for n in order if best[n] + self.sizes[n] == size])
            first, last, _, _ = max(self.rows[top], key=lambda row: row[3])
            places = [at for at, number in enumerate(order) if self._is_live(number, first, last)]
            ahead, behind = sorted(random.choices(places, k=2))
            moved = places[-1] if random.random() < 0.5 else behind
            order.insert(ahead, order.pop(moved))
            kept = {number: best[number] for number in order[:ahead]}
            best = min(self.first_fit(order[ahead:], kept, size), best, key=self.size)
        return best

    def _is_live(self, number: int, first: int, last: int) -> bool:
        return any(row[0] <= last and first <= row[1] for row in self.rows[number])


def _former_offset(block: Block) -> float:
    """A block's place in the plan that the model came with: a good order to start from."""
    offsets = (m.arena_offset for m in block if isinstance(m, Tensor) and m.arena_offset >= 0)
    return min(offsets, default=math.inf)


def _lowest_outside(lows: Array, highs: Array) -> int:
    """The least offset that lies within none of these open intervals."""
    if not len(lows):
        return 0
    order = lows.argsort()
    lows, reached = lows[order], np.maximum.accumulate(np.maximum(highs[order], 0))
    if lows[0] >= 0:
        return 0
    gaps = (reached[:-1] <= lows[1:]).nonzero()[0]
    return int(reached[gaps[0] if len(gaps) else -1])
