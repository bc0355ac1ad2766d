"""The zip of associated files, such as labels, that may follow a model."""

import io
from struct import pack_into, unpack_from

from tflite_post.errors import ModelError

MAX_MEMBERS = 10_000
_MEMBER, _ENTRY, _END = b"PK\x03\x04", b"PK\x01\x02", b"PK\x05\x06"


def split_tail(tail: bytes) -> tuple[bytes, bytes]:
    """What follows the flatbuffer: other bytes, and then the archive. Padding is neither."""
    trailer, archive = tail, b""
    if _END in tail or tail.lstrip(b"\0").startswith(_MEMBER):
        start = min((at for _, at in _members(tail)), default=tail.rfind(_END))
        trailer, archive = tail[:start], placed_at(tail[start:], 0)
    return trailer if trailer.strip(b"\0") else b"", archive


def member_names(archive: bytes) -> list[str]:
    return [name for name, _ in _members(archive)] if archive else []


def _members(archive: bytes) -> list[tuple[str, int]]:
    """Each name, with where the member really starts, whatever offsets were recorded."""
    import zipfile

    try:
        members = zipfile.ZipFile(io.BytesIO(archive)).infolist()
        if len(members) > MAX_MEMBERS:
            raise ModelError(f"its appended zip has over {MAX_MEMBERS:,} members.")
        starts = [member.header_offset for member in members]
        if not all(start >= 0 and archive.startswith(_MEMBER, start) for start in starts):
            raise zipfile.BadZipFile("a member is missing")
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise ModelError(f"its appended zip is truncated or damaged ({error}).") from None
    return [(member.filename, member.header_offset) for member in members]


def placed_at(archive: bytes, start: int) -> bytes:
    """The same archive, with offsets that hold when `start` bytes come before it.

    Readers in C++ count from the start of the whole file. Only the offsets change: members
    are never unpacked, so they keep every byte, and none can be a bomb.
    """
    if not archive:
        return archive
    if start + len(archive) >= 1 << 32:
        raise ModelError("a zip cannot follow a model of over 4 GB.")
    moved = bytearray(archive)
    end = archive.rfind(_END)
    entry = end - unpack_from("<I", archive, end + 12)[0]
    pack_into("<I", moved, end + 16, start + entry)
    for _, at in _members(archive):
        if not archive.startswith(_ENTRY, entry):
            raise ModelError("its appended zip is damaged, or in the ZIP64 format.")
        pack_into("<I", moved, entry + 42, start + at)
        entry += 46 + sum(unpack_from("<3H", archive, entry + 28))
    return bytes(moved)
