"""Options and the other rare tables, through LiteRT's generated bindings."""

import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import flatbuffers
import numpy as np

from tflite_post.format.cursor import Cursor, UnknownFieldError
from tflite_post.format.layouts import Layout
from tflite_post.format.schema_fields import FIELDS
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
_SPARSE_VECTORS = _members(schema.SparseIndexVector)
_GRAPH_FIELD = re.compile(r"subgraph|called_computations")


@cache
def _field_names(table: str) -> dict[str, str]:
    """The schema's name for each attribute of the bindings' object."""
    attributes = vars(getattr(schema, f"{table}T")())
    return {name: re.sub("([A-Z])", r"_\1", name).lower() for name in attributes}


@cache
def _layout(table: str) -> Layout:
    """With only the fields that both we and the installed bindings know. Others are refused."""
    fields, known = FIELDS.get(table, "").split(), _field_names(table).values()
    while fields and re.split(r"\W", fields[-1])[0] not in known:  # new fields come last
        fields.pop()
    return Layout(table, " ".join(fields))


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
    """The bindings check no bounds and skip unknown fields, so the cursor checks first."""

    def __init__(self, cursor: Cursor, graphs: Sequence[Graph]) -> None:
        self._cursor = cursor
        self._graphs = dict(enumerate(graphs))
        self._packed: dict[tuple[str, int], bytes] = {}
        self._options: dict[tuple[object, ...], Options] = {}

    def _visit(self, table: str, at: int) -> None:
        """Check a table and all that it points at."""
        cursor, layout = self._cursor, _layout(table)
        fields = cursor.table(at, layout)
        for slot, target in enumerate(fields):
            if not (target and layout.is_ref[slot]):
                continue
            if layout.names[slot] == "dim_metadata":
                for dimension in cursor.positions(target):
                    self._visit("DimensionMetadata", dimension)
            elif table == "DimensionMetadata":  # a union, whose type is in the slot before
                if fields[slot - 1] not in _SPARSE_VECTORS:
                    raise UnknownFieldError("a kind of sparse index")
                if fields[slot - 1]:
                    self._visit(_SPARSE_VECTORS[fields[slot - 1]], target)
            elif layout.widths[slot]:
                cursor.vector(target, layout.widths[slot])
            else:
                cursor.text(target)

    def _unpack(self, table: str, at: int) -> Any:
        self._visit(table, at)
        return getattr(schema, f"{table}T").InitFromBuf(self._cursor.content, at)

    def packed(self, table: str, at: int) -> bytes:
        """A table that we only carry, as a flatbuffer of its own."""
        if (table, at) not in self._packed:
            self._packed[table, at] = _pack(self._unpack(table, at))
        return self._packed[table, at]

    def options(self, union: int, member: int, at: int) -> Options:
        table = _UNIONS[union].get(member)
        if table is None:
            raise UnknownFieldError("a kind of operator options")
        key = (table, *self._cursor.table(at, _layout(table)))
        if key not in self._options:
            self._options[key] = self._decode(table, at)
        return self._options[key]

    def _decode(self, table: str, at: int) -> Options:
        values = vars(self._unpack(table, at))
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
