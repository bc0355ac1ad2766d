"""Giving each tensor its offset in the arena."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.memory.lifetimes import Life, lifetimes
from tflite_post.memory.sharing import Block, Owner, blocks

_EFFORT = 20_000  # blocks placed in one search for a better plan


class Placement(NamedTuple):
    size: int
    offsets: dict[Owner, int]


def greedy(graph: Graph, ops: Sequence[Op]) -> Placement:
    """What TFLite Micro does by itself: the largest first, and of equals the last in the file."""
    lives = lifetimes(graph, ops)
    listed = Graph.borrowing(graph.inputs, ops, graph.outputs).tensors()
    order: list[Block] = [{owner: 0} for owner in (*listed, *ops) if owner in lives]
    return _first_fit(_largest_first(order, lives), lives)


def offline(graph: Graph, ops: Sequence[Op], shares: bool, is_thorough: bool) -> Placement:
    """Our own plan: the best of a few orders, which a thorough search goes on improving."""
    lives = lifetimes(graph, ops)
    by_size = _largest_first(blocks(graph, ops, lives, shares), lives)
    orders = [sorted(by_size, key=lambda block: key([lives[m] for m in block])) for key in _KEYS]
    orders.append(sorted(by_size, key=_former_offset))
    best, order = min(
        ((_first_fit(order, lives), order) for order in orders), key=lambda pair: pair[0].size
    )
    random = Random(0)
    for _ in range(min(_EFFORT // (len(order) + 1), 4 * len(order)) * is_thorough):
        # Move forward one of the blocks that are in use when the arena is fullest.
        top = random.choice(
            [m for m, at in best.offsets.items() if at + lives[m].size == best.size]
        )
        first, last, _ = lives[top]
        meeting = [
            at
            for at, block in enumerate(order)
            if any(lives[m].first <= last and first <= lives[m].last for m in block)
        ]
        trial = list(order)
        ahead, behind = sorted(random.choices(meeting, k=2))
        trial.insert(ahead, trial.pop(meeting[-1] if random.random() < 0.5 else behind))
        if (placed := _first_fit(trial, lives)).size <= best.size:
            best, order = placed, trial
    return best


_KEYS: tuple[Callable[[list[Life]], float], ...] = (
    lambda lives: 0,
    lambda lives: -sum(life.size * (life.last - life.first + 1) for life in lives),
    lambda lives: -max(life.last for life in lives),
    lambda lives: min(life.first for life in lives),
    lambda lives: max(life.last for life in lives) - min(life.first for life in lives) < 8,
)
"""By size alone, by area, the last first, the first first, and the long-lived first."""


def _former_offset(block: Block) -> float:
    """In a plan that the model came with, which is a good order to start from."""
    offsets = (m.arena_offset for m in block if isinstance(m, Tensor) and m.arena_offset >= 0)
    return min(offsets, default=np.inf)


def _largest_first(found: Sequence[Block], lives: Mapping[Owner, Life]) -> list[Block]:
    """Of equals, the last."""
    return sorted(found, key=lambda block: max(at + lives[m].size for m, at in block.items()))[::-1]


def _first_fit(order: Sequence[Block], lives: Mapping[Owner, Life]) -> Placement:
    """Each block at the lowest offset where none of its tensors meets another."""
    first, last, start, stop = np.zeros((4, len(lives)), np.int64)
    offsets: dict[Owner, int] = {}
    for block in order:
        count, barred = len(offsets), []
        for member, offset in block.items():
            life = lives[member]
            met = np.flatnonzero((first[:count] <= life.last) & (last[:count] >= life.first))
            barred += [
                (low - offset - life.size, high - offset)
                for low, high in zip(start[met].tolist(), stop[met].tolist(), strict=True)
            ]
        base = 0
        for low, high in sorted(barred):
            if base <= low:
                break
            base = max(base, high)
        for at, (member, offset) in enumerate(block.items(), count):
            life = lives[member]
            offsets[member] = base + offset
            first[at], last[at], start[at], stop[at] = (
                life.first,
                life.last,
                base + offset,
                base + offset + life.size,
            )
    return Placement(int(stop.max(initial=0)), offsets)
