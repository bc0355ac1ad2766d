"""Models on disk and in memory."""

from __future__ import annotations

import errno
import mmap
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeAlias

from tflite_post.errors import ModelError, RequestError

ModelFile: TypeAlias = bytes | str
"""A model as another process can take it: its bytes, or its path."""

LARGE = 1 << 28
"""Files above this size are mapped. Smaller ones are read, so that they may change afterwards."""


def load(file: ModelFile) -> memoryview:
    if isinstance(file, bytes):
        return memoryview(file)
    try:
        with open(file, "rb") as stream:
            if os.fstat(stream.fileno()).st_size > LARGE:
                return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            content = stream.read(LARGE + 1)
    except IsADirectoryError:
        raise ModelError("this is a folder. Name a .tflite file, or convert it first.") from None
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}.") from None
    if len(content) > LARGE:
        raise ModelError(f"a stream of over {LARGE >> 20} MiB must be saved to a file first.")
    return memoryview(content)


class Image:
    """A file's bytes as a list of chunks, among which weights are still views of the source."""

    def __init__(self, chunks: Sequence[bytes | memoryview], path: str | None = None) -> None:
        self._chunks = chunks
        self._path = path
        self._size = sum(map(len, chunks))

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Image:
        path = os.path.abspath(path)
        return cls([load(path)], path)

    @property
    def view(self) -> memoryview:
        return memoryview(self._chunks[0] if len(self._chunks) == 1 else bytes(self))

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return b"".join(self._chunks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replace the file at `path` in one step, or leave it as it was."""
        try:
            self._replace(os.fspath(path))
        except OSError as error:
            raise RequestError(f"cannot write {os.fspath(path)}: {error.strerror}.") from None

    def _replace(self, path: str) -> None:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):  # such as /dev/null, which must stay
            with open(path, "wb") as stream:
                stream.writelines(self._chunks)
            return
        if not os.path.basename(path):
            raise FileNotFoundError(errno.ENOENT, "there is no such folder")
        path = os.path.realpath(path)  # a link stays a link
        draft = os.path.join(os.path.dirname(path), f".tflite-post-{os.urandom(6).hex()}")
        try:
            with open(draft, "xb") as stream:
                if mode is not None:  # first, so that a private model is never open to others
                    os.chmod(draft, stat.S_IMODE(mode))
                stream.writelines(self._chunks)
            os.replace(draft, path)
        finally:
            with suppress(OSError):
                os.remove(draft)

    @contextmanager
    def shared(self) -> Iterator[ModelFile]:
        """The model for another process. A large one goes by way of the disk."""
        if self._size <= LARGE:
            yield bytes(self)
        elif self._path:
            yield self._path
        else:
            import tempfile

            with tempfile.TemporaryDirectory(prefix="tflite-post-") as folder:
                self.save(path := os.path.join(folder, "model.tflite"))
                yield path
