"""Giving each tensor its offset in the arena."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Graph, Op
from tflite_post.memory.lifetimes import Life, lifetimes
from tflite_post.memory.sharing import Block, Owner, blocks

_EFFORT = 12_000  # blocks placed in one search for a better plan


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
    """Our own plan. A thorough one keeps moving the block that ends highest to the front."""
    lives = lifetimes(graph, ops)
    order = _largest_first(blocks(graph, ops, lives, shares), lives)
    best = placed = _first_fit(order, lives)
    for turn in range(
        min(_EFFORT // (len(order) + 1), len(order)) if is_thorough else 2 * bool(order)
    ):
        highest = max(
            order, key=lambda block: max(placed.offsets[m] + lives[m].size for m in block)
        )
        at = order.index(highest)
        order.insert(at // 2 if turn % 2 else 0, order.pop(at))
        placed = _first_fit(order, lives)
        best = min(best, placed, key=lambda placement: placement.size)
    return best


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
