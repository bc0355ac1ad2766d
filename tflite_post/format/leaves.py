"""Options and the other rare tables, through LiteRT's generated bindings."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np

from tflite_post.format.cursor import Cursor, UnknownFieldError
from tflite_post.ir import Graph, Options

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # LiteRT's notice on Python 3.10
    from ai_edge_litert import schema_py_generated as schema


def _members(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


OP_NAMES = _members(schema.BuiltinOperator)
OP_CODES = {name: code for code, name in OP_NAMES.items()}
_UNIONS = (_members(schema.BuiltinOptions), _members(schema.BuiltinOptions2))
UNION_MEMBERS = {
    table: (union, member)
    for union, tables in enumerate(_UNIONS)
    for member, table in tables.items()
}
_GRAPH_FIELD = re.compile(r"subgraph|called_computations")


@cache
def _field_names(table: str) -> dict[str, str]:
    """The schema's name for each attribute of the bindings' object."""
    attributes = vars(getattr(schema, f"{table}T")())
    return {name: re.sub("([A-Z])", r"_\1", name).lower() for name in attributes}


@cache
def _slot_count(table: str) -> int:
    counts: list[int] = []
    getattr(schema, f"{table}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


@cache
def default_options(table: str) -> Options:
    defaults = vars(getattr(schema, f"{table}T")())
    return Options(table, {field: defaults[name] for name, field in _field_names(table).items()})


def _pack(leaf: Any) -> bytes:
    builder = flatbuffers.Builder(64)
    builder.Finish(leaf.Pack(builder))
    return bytes(builder.Output())


def pack_options(options: Options, numbers: Mapping[Graph, int]) -> bytes:
    def number(value: Any) -> Any:
        if isinstance(value, tuple):
            return [number(item) for item in value]
        return numbers[value] if isinstance(value, Graph) else value

    names = _field_names(options.table)
    fields = {name: number(options[field]) for name, field in names.items()}
    return _pack(getattr(schema, f"{options.table}T")(**fields))


class LeafReader:
    def __init__(self, cursor: Cursor, graphs: Sequence[Graph]) -> None:
        self._cursor = cursor
        self._graphs = dict(enumerate(graphs))
        self._vtables: dict[tuple[str, int], tuple[int, tuple[int, ...]]] = {}
        self._options: dict[object, Options] = {}

    def _unpack(self, table: str, at: int) -> Any:
        size, _ = self._cursor.vtable(at, table, _slot_count(table))
        self._cursor.span(at, size)
        return getattr(schema, f"{table}T").InitFromBuf(self._cursor.content, at)

    def packed(self, table: str, at: int) -> bytes:
        """A table that we only carry, as a flatbuffer of its own."""
        packed = _pack(self._unpack(table, at))
        self._cursor.spend(len(packed))
        return packed

    def sparsity(self, at: int) -> bytes:
        sparsity = schema.SparsityParameters()
        sparsity.Init(self._cursor.content, at)
        for dimension in map(sparsity.DimMetadata, range(sparsity.DimMetadataLength())):
            self._unpack("DimensionMetadata", dimension._tab.Pos)
            vectors = {dimension.ArraySegmentsType(), dimension.ArrayIndicesType()}
            if vectors - _members(schema.SparseIndexVector).keys():
                raise UnknownFieldError("a kind of sparse index")
        return self.packed("SparsityParameters", at)

    def options(self, union: int, member: int, at: int) -> Options:
        table = _UNIONS[union].get(member)
        if table is None:
            raise UnknownFieldError("a kind of operator options")
        cursor = self._cursor
        vtable = (table, cursor.vtable_position(at))
        if vtable not in self._vtables:
            self._vtables[vtable] = cursor.vtable(at, table, _slot_count(table))
        key = (vtable, bytes(cursor.span(at, self._vtables[vtable][0])[4:]))
        if options := self._options.get(key):
            return options
        options = self._decode(table, at)
        # Equal bytes are equal options only where they hold no offset.
        lengths = [len(v) for v in options.fields.values() if isinstance(v, tuple | bytes)]
        cursor.spend(sum(lengths))
        if not lengths:
            self._options[key] = options
        return options

    def _decode(self, table: str, at: int) -> Options:
        values = vars(getattr(schema, f"{table}T").InitFromBuf(self._cursor.content, at))
        fields: dict[str, Any] = {}
        graphs: list[Graph] = []
        for name, field in _field_names(table).items():
            value = values[name]
            if isinstance(value, np.ndarray):
                value = tuple(value.tolist())
            if value is not None and _GRAPH_FIELD.search(field):
                called = tuple(self._graphs[number] for number in np.ravel(value).tolist())
                value = called if isinstance(value, tuple) else called[0]
                graphs += called
            fields[field] = value
        return Options(table, fields, tuple(graphs))
