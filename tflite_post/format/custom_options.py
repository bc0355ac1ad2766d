"""The options of the custom ops that we know. Each function raises ValueError for damaged ones."""

import re
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from flatbuffers import flexbuffers

from tflite_post.ir import Buffer

_MAX_BYTES = 1 << 16
_MAX_KEYS = 64
_LIST, _TEXT, _INTEGER, _FLOAT, _BOOL = range(1, 6)  # the fields of an AttrValue
_NODE_ATTRIBUTES = 5
_INTEGER_TAG = bytes([_INTEGER << 3])
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")


def _payload(options: Buffer | None) -> bytes:
    if options is None or len(options) > _MAX_BYTES:
        raise ValueError("its options are missing, or too long")
    return bytes(options.view)


@lru_cache(256)
def _integers(payload: bytes) -> Mapping[str, int]:
    try:
        entries = flexbuffers.GetRoot(payload).AsMap
        if len(entries) > _MAX_KEYS:
            raise ValueError
        return {entries.Keys[at].AsKey: entries.Values[at].AsInt for at in range(len(entries))}
    except Exception:  # the library raises whatever damage leads to
        raise ValueError("its options are damaged") from None


def read_integers(options: Buffer | None) -> Mapping[str, int]:
    """A FlexBuffers map of integers, as Larq's ops have."""
    return _integers(_payload(options))


def write_integers(values: Mapping[str, int]) -> Buffer:
    return Buffer(bytes(flexbuffers.Dumps(dict(values))))


def read_attributes(options: Buffer | None) -> Mapping[str, Any]:
    """A Flex op's attributes: its options hold the TensorFlow op's NodeDef."""
    return _attributes(_payload(options))


@lru_cache(256)
def _attributes(payload: bytes) -> Mapping[str, Any]:
    try:
        node = flexbuffers.GetRoot(payload).AsVector[1].AsStringBytes
        entries = [dict(_fields(entry)) for entry in _repeated(node, _NODE_ATTRIBUTES)]
        return {entry[1].decode(): _attribute(entry.get(2, b"")) for entry in entries}
    except Exception:  # as above
        raise ValueError("its attributes are damaged") from None


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """Those of any protocol buffer, by number."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    return [(f.field_number, f.data) for f in UnknownFieldSet(Empty.FromString(bytes(message)))]


def _repeated(message: bytes, wanted: int) -> list[Any]:
    return [value for number, value in _fields(message) if number == wanted]


def _integer_list(message: bytes) -> tuple[int, ...]:
    """Packed integers are plain varints, so with a tag before each they read as fields."""
    packed = b"".join(_repeated(message, _INTEGER))
    tagged = b"".join(_INTEGER_TAG + varint for varint in _VARINT.findall(packed))
    return tuple(map(_signed, _repeated(tagged, _INTEGER)))


def _attribute(message: bytes) -> Any:
    """Of an AttrValue: text, an integer, a float, a bool or a list of integers; else None."""
    for number, value in _fields(message):
        if number == _LIST:
            return _integer_list(value)
        if number == _TEXT:
            return value.decode(errors="replace")
        if number == _FLOAT:
            return struct.unpack("<f", struct.pack("<I", value))[0]
        if number in (_INTEGER, _BOOL):
            return _signed(value)
    return None


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)
