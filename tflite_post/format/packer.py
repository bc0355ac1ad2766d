"""Lays out tables and vectors from the back of a file to its front, each equal one once."""

from collections.abc import Sequence
from operator import ne
from struct import Struct, calcsize, pack
from typing import NamedTuple

from tflite_post.format.layouts import Layout

WEIGHT_ALIGNMENT = 16


class _Plan(NamedTuple):
    """How to pack the tables that have the same fields present."""

    fields: Struct
    alignment: int
    slots: list[tuple[int, int]]  # each slot, and its offset if it is a reference
    vtable: int


class Packer:
    """A position is the distance from the end, and 0 stands for an absent field."""

    def __init__(self) -> None:
        self._chunks: list[bytes | memoryview] = []
        self.size = 0
        self._placed: dict[object, int] = {}
        self._plans: dict[tuple[object, ...], _Plan] = {}

    def _reserve(self, length: int, alignment: int) -> int:
        if gap := -(self.size + length) % alignment:
            self._chunks.append(bytes(gap))
        self.size += gap + length
        return self.size

    def _put(self, chunk: bytes | memoryview, alignment: int) -> int:
        at = self._reserve(len(chunk), alignment)
        self._chunks.append(chunk)
        return at

    def weights(self, content: memoryview) -> int:
        """A byte vector that stays a view, and is never copied."""
        self._put(content, WEIGHT_ALIGNMENT)
        return self._put(pack("<I", len(content)), 4)

    def vector(self, content: bytes | None, width: int = 1, alignment: int = 4) -> int:
        if content is None:
            return 0
        key = (content, width, alignment)
        if key not in self._placed:
            self._put(content, max(width, alignment))
            self._placed[key] = self._put(pack("<I", len(content) // width), 4)
        return self._placed[key]

    def ints(self, values: tuple[int, ...] | None) -> int:
        if values is None:
            return 0
        if not (at := self._placed.get(values)):
            count = len(values)
            self._placed[values] = at = self._put(pack(f"<I{count}i", count, *values), 4)
        return at

    def text(self, text: str | None) -> int:
        if text is None:
            return 0
        if text not in self._placed:
            encoded = text.encode("utf-8", "surrogateescape")
            self._placed[text] = self._put(pack("<I", len(encoded)) + encoded + b"\0", 4)
        return self._placed[text]

    def leaf(self, packed: bytes | None) -> int:
        """The root table of a small flatbuffer, whose offsets hold wherever it lies."""
        if packed is None:
            return 0
        if packed not in self._placed:
            self._reserve(0, 4 if len(packed) % 8 else 8)  # it was aligned from its end
            start = self._put(packed[4:], 4) + 4
            self._placed[packed] = start - int.from_bytes(packed[:4], "little")
        return self._placed[packed]

    def tables(self, positions: Sequence[int]) -> int:
        at = self._reserve(4 + 4 * len(positions), 4)
        offsets = [at - 4 - 4 * index - target for index, target in enumerate(positions)]
        self._chunks.append(pack(f"<{len(offsets) + 1}I", len(offsets), *offsets))
        return at

    def table(self, layout: Layout, *values: int) -> int:
        """A table from its first fields in slot order. Defaults are left out."""
        key = (layout, values)
        if at := self._placed.get(key):
            return at
        present = (layout, *map(ne, values, layout.defaults))
        fields, alignment, slots, vtable = self._plans.get(present) or self._plan(layout, present)
        self._placed[key] = at = self._reserve(fields.size, alignment)
        numbers = [at - offset - values[slot] if offset else values[slot] for slot, offset in slots]
        self._chunks.append(fields.pack(vtable - at, *numbers))
        return at

    def _plan(self, layout: Layout, present: tuple[object, ...]) -> _Plan:
        widths = {s: calcsize(layout.codes[s]) for s, there in enumerate(present[1:]) if there}
        alignment = max([4, *widths.values()])
        code, size, slots = f"<i{alignment - 4}x", alignment, []
        offsets = [0] * (max(widths, default=-1) + 1)
        for slot in sorted(widths, key=lambda slot: -widths[slot]):
            slots.append((slot, size if layout.is_ref[slot] else 0))
            offsets[slot] = size
            code += layout.codes[slot]
            size += widths[slot]
        vtable = self._put(pack(f"<{len(offsets) + 2}H", 4 + 2 * len(offsets), size, *offsets), 2)
        self._plans[present] = plan = _Plan(Struct(code), alignment, slots, vtable)
        return plan

    def finish(self, root: int, identifier: bytes) -> list[bytes | memoryview]:
        """The file's chunks from front to back."""
        size = self._reserve(8, WEIGHT_ALIGNMENT)
        return [pack("<I", size - root) + identifier, *reversed(self._chunks)]
