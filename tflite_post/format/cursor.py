"""Bounds-checked access to the tables and vectors of a file."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from struct import Struct, calcsize, unpack_from
from typing import NamedTuple

from tflite_post.errors import ModelError
from tflite_post.format.layouts import Layout

MAX_TABLES = 5_000_000
MAX_REUSE = 64
"""Parts of a file may be shared, so a small one could make us read without end."""
_TABLE_COST = 128  # in bytes: each table becomes objects, however small it is

_OUTSIDE = "a part of it lies outside the file"
_INT = Struct("<i").unpack_from
_UINT = Struct("<I").unpack_from


class UnknownFieldError(ModelError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"it has {what} that this version does not know, and that a rewrite would lose. "
            "Upgrade tflite_post and ai-edge-litert."
        )


class _Plan(NamedTuple):
    """How to unpack the tables that share a vtable."""

    fields: Struct
    by_slot: Callable[[tuple[int, ...]], tuple[int, ...]]  # picks from the defaults and the fields
    references: list[tuple[int, int]]  # the slot and the offset of each


@lru_cache(256)
def _ints(count: int) -> Struct:
    return Struct(f"<{count}i")


class Cursor:
    """Reads at byte positions. Position 0 stands for an absent field."""

    def __init__(self, content: memoryview) -> None:
        self.content = content
        self.end = 0  # of all that was read
        self._plans: dict[tuple[int, Layout], _Plan] = {}
        self._copies: dict[tuple[int, int], bytes] = {}
        self._tables_left = MAX_TABLES
        self._bytes_left = MAX_REUSE * len(content) + (1 << 24)

    def root(self, layout: Layout) -> list[int]:
        return self.table(_UINT(self.content)[0], layout)

    def table(self, at: int, layout: Layout) -> list[int]:
        """Every field in slot order: a number, or the position that an offset points at."""
        key = (at - _INT(self.content, at)[0], layout)
        fields, by_slot, references = self._plans.get(key) or self._plan(key)
        values = [*by_slot(layout.defaults + fields.unpack_from(self.content, at))]
        for slot, offset in references:
            values[slot] += at + offset
        if at + fields.size > self.end:
            self.end = at + fields.size
        return values

    def _plan(self, key: tuple[int, Layout]) -> _Plan:
        vtable, layout = key
        (length,) = unpack_from("<H", self.span(vtable, 2))
        offsets = unpack_from(f"<{length // 2 - 2}H", self.span(vtable, length), 4)
        if any(offsets[len(layout.codes) :]):
            raise UnknownFieldError(f"a field of {layout.table}")
        present = sorted((offset, slot) for slot, offset in enumerate(offsets) if offset)
        code, reached, picks = "<4x", 4, list(range(len(layout.codes)))
        for index, (offset, slot) in enumerate(present, len(picks)):
            code += f"{offset - reached}x{layout.codes[slot]}"
            reached = offset + calcsize(layout.codes[slot])
            picks[slot] = index
        # For fewer than two items, `itemgetter` gives no tuple.
        by_slot = itemgetter(*picks) if len(picks) > 1 else lambda row: row[-1:]
        references = [(slot, offset) for offset, slot in present if layout.is_ref[slot]]
        self._plans[key] = plan = _Plan(Struct(code), by_slot, references)
        return plan

    def span(self, start: int, length: int) -> memoryview:
        if start < 0:
            raise IndexError(_OUTSIDE)
        self._reach(start + length, length)
        return self.content[start : start + length]

    def _reach(self, end: int, cost: int) -> None:
        """Account for a part that ends at `end`."""
        if end > self.end:
            if end > len(self.content):
                raise IndexError(_OUTSIDE)
            self.end = end
        self._bytes_left -= cost
        if self._bytes_left < 0:
            raise ModelError(f"its parts add up to over {MAX_REUSE} times its size.")

    def vector(self, at: int, width: int = 1) -> memoryview:
        return self.span(at + 4, width * _UINT(self.content, at)[0])

    def raw(self, at: int, width: int = 1) -> bytes | None:
        """A copy of a vector, made once however many tables share it."""
        if not at:
            return None
        if (key := (at, width)) not in self._copies:
            self._copies[key] = bytes(self.vector(at, width))
        return self._copies[key]

    def ints(self, at: int) -> tuple[int, ...]:
        if not at:
            return ()
        (count,) = _UINT(self.content, at)
        self._reach(at + 4 + 4 * count, 4 * count)
        return _ints(count).unpack_from(self.content, at + 4)

    def text(self, at: int) -> str:
        if not at:
            return ""
        (length,) = _UINT(self.content, at)
        self._reach(at + 4 + length + 1, length)  # a zero follows it
        return str(self.content[at + 4 : at + 4 + length], "utf-8", "surrogateescape")

    def positions(self, at: int) -> list[int]:
        """Where the tables of a vector are."""
        offsets = self.vector(at, 4).cast("I") if at else ()
        self._tables_left -= len(offsets)
        if self._tables_left < 0:
            raise ModelError(f"it has over {MAX_TABLES:,} tensors, operators and buffers.")
        self._reach(at, _TABLE_COST * len(offsets))
        return [at + 4 + 4 * index + offset for index, offset in enumerate(offsets)]

    def tables(self, at: int, layout: Layout) -> list[list[int]]:
        return [self.table(position, layout) for position in self.positions(at)]
