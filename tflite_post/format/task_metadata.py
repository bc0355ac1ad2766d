"""TFLITE_METADATA, which describes the first graph's inputs and outputs by position.

An edit writes new tables in front of the old flatbuffer, and they point into it for all that
stays. So the tables that we do not look into are kept, whatever they hold.
"""

from collections.abc import Sequence

import numpy as np

from tflite_post.format import layouts
from tflite_post.format.cursor import Cursor
from tflite_post.format.layouts import Layout
from tflite_post.format.packer import Packer
from tflite_post.ir import Array

NAME = "TFLITE_METADATA"
Table = dict[str, int]
"""A table's fields by name. An offset is a position in the packer."""


class TaskMetadata:
    """Raises what `Cursor` raises, if the payload is damaged."""

    def __init__(self, payload: bytes) -> None:
        self._file, self._packer = Cursor(memoryview(payload)), Packer()
        # Aligned as weights are, since custom metadata asks for as much.
        self._start = self._packer.weights(memoryview(payload)) - 4
        root = int.from_bytes(payload[:4], "little")
        self._root = self._table(self._start - root, layouts.MODEL_METADATA)
        first, *self._other_graphs = self._positions(self._root["subgraph_metadata"])
        self._graph = self._table(first, layouts.SUBGRAPH_METADATA)
        self.sides = {
            side: self._tables(self._graph[f"{side}_tensor_metadata"], layouts.TENSOR_METADATA)
            for side in ("input", "output")
        }
        self._old_names = {side: self._names(side) for side in self.sides}

    def _flip(self, at: int) -> int:
        """From a position in the payload to the packer's, or back."""
        return at and self._start - at

    def _table(self, at: int, layout: Layout) -> Table:
        fields = zip(
            layout.names, layout.is_ref, self._file.table(self._flip(at), layout), strict=True
        )
        return {name: self._flip(value) if is_ref else value for name, is_ref, value in fields}

    def _positions(self, at: int) -> list[int]:
        return list(map(self._flip, self._file.positions(self._flip(at))))

    def _tables(self, at: int, layout: Layout) -> list[Table]:
        return [self._table(position, layout) for position in self._positions(at)]

    def _text(self, at: int) -> str:
        return self._file.text(self._flip(at)) if at <= self._start else ""

    def _names(self, side: str) -> set[str]:
        return {self._text(tensor["name"]) for tensor in self.sides[side]}

    def _members(self, group: int) -> list[str]:
        names = self._table(group, layouts.TENSOR_GROUP)["tensor_names"]
        return list(map(self._text, self._positions(names)))

    def _floats(self, table: Table) -> list[Array]:
        return [
            np.frombuffer(self._file.raw(self._flip(at), 4) or b"", "<f4") for at in table.values()
        ]

    def blank(self, name: str) -> Table:
        return {**dict.fromkeys(layouts.TENSOR_METADATA.names, 0), "name": self._packer.text(name)}

    def stats(self, tensor: Table) -> list[Array]:
        """The greatest and the least values, or nothing."""
        return self._floats(self._table(tensor["stats"], layouts.STATS)) if tensor["stats"] else []

    def set_stats(self, tensor: Table, stats: Sequence[Array]) -> None:
        vectors = [
            self._packer.vector(values.astype("<f4").tobytes() or None, 4) for values in stats
        ]
        tensor["stats"] = self._packer.table(layouts.STATS, *vectors) if stats else 0

    def normalization(self, tensor: Table) -> list[Array]:
        """The mean and the deviation of `(x - mean) / std`, which the caller applies."""
        for unit in self._tables(tensor["process_units"], layouts.PROCESS_UNIT):
            if unit["options_type"] == layouts.NORMALIZATION_TYPE and unit["options"]:
                return self._floats(self._table(unit["options"], layouts.NORMALIZATION))
        return [np.zeros(1), np.ones(1)]

    def set_normalization(self, tensor: Table, mean: Array, std: Array) -> None:
        packer, kind = self._packer, layouts.NORMALIZATION_TYPE
        units = self._positions(tensor["process_units"])
        others = [u for u in units if self._table(u, layouts.PROCESS_UNIT)["options_type"] != kind]
        vectors = [
            packer.vector(v.astype("<f4").tobytes(), 4) for v in np.broadcast_arrays(mean, std)
        ]
        unit = packer.table(
            layouts.PROCESS_UNIT, kind, packer.table(layouts.NORMALIZATION, *vectors)
        )
        tensor["process_units"] = packer.tables([unit, *others])

    def keep_files_of(self, tensors: Sequence[Table]) -> None:
        """List with the graph the files, such as labels, of tensors that are going."""
        owners = [self._graph, *tensors]
        if any(tensor["associated_files"] for tensor in tensors):
            files = [
                file for owner in owners for file in self._positions(owner["associated_files"])
            ]
            self._graph["associated_files"] = self._packer.tables(files)

    def permute_dimensions(self, tensor: Table, order: Sequence[int]) -> None:
        names = self._positions(tensor["dimension_names"])
        fits = len(names) == len(order)
        tensor["dimension_names"] = self._packer.tables([names[a] for a in order]) if fits else 0

    def __bytes__(self) -> bytes:
        packer, graph = self._packer, dict(self._graph)
        for side, tensors in self.sides.items():
            if tensors or graph[f"{side}_tensor_metadata"]:
                tables = [packer.table(layouts.TENSOR_METADATA, *t.values()) for t in tensors]
                graph[f"{side}_tensor_metadata"] = packer.tables(tables)
            if gone := self._old_names[side] - self._names(side):
                groups = self._positions(graph[f"{side}_tensor_groups"])
                whole = [group for group in groups if gone.isdisjoint(self._members(group))]
                graph[f"{side}_tensor_groups"] = packer.tables(whole) if whole else 0
        first = packer.table(layouts.SUBGRAPH_METADATA, *graph.values())
        subgraphs = packer.tables([first, *self._other_graphs])
        fields = {**self._root, "subgraph_metadata": subgraphs}
        root = packer.table(layouts.MODEL_METADATA, *fields.values())
        return b"".join(packer.finish(root, layouts.METADATA_IDENTIFIER))
