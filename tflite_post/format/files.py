"""Models on disk and in memory."""

from __future__ import annotations

import errno
import mmap
import os
import stat
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

from tflite_post.errors import ModelError, RequestError

ModelFile: TypeAlias = bytes | str
"""A model as another process can take it: its bytes, or its path."""

LARGE = 1 << 28
"""Files above this size are mapped. Smaller ones are read, so that they may change afterwards."""


class _MappedFile(mmap.mmap):
    """Shows whatever is written to the file, and kills a process that reads past its new end."""

    def __new__(cls, descriptor: int, path: str) -> _MappedFile:
        return super().__new__(cls, descriptor, 0, access=mmap.ACCESS_READ)  # type: ignore[call-arg,unused-ignore]

    def __init__(self, descriptor: int, path: str) -> None:
        self.path, self.opened = os.path.realpath(path), os.fstat(descriptor)
        self.is_saved_over = False  # by us, which leaves the mapped bytes as they are
        self.descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor)

    def has_changed(self) -> bool:
        then, now = self.opened, os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            return True
        if self.is_saved_over or not os.path.exists(self.path):
            return False
        now = os.stat(self.path)  # a writer can put back the mtime, but not the ctime
        return not os.path.samestat(now, then) or now.st_ctime_ns != then.st_ctime_ns


def load(file: ModelFile) -> memoryview:
    if isinstance(file, bytes):
        return memoryview(file)
    try:
        with open(file, "rb") as stream:
            if os.fstat(stream.fileno()).st_size > LARGE:
                return memoryview(_MappedFile(stream.fileno(), file))
            content = stream.read(LARGE + 1)
    except IsADirectoryError:
        raise ModelError("this is a folder. Name a .tflite file, or convert it first.") from None
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}.") from None
    if len(content) > LARGE:
        raise ModelError(f"a stream of over {LARGE >> 20} MiB must be saved to a file first.")
    return memoryview(content)


class ModelBytes:
    """A file's bytes as a list of chunks, among which weights are still views of the source."""

    def __init__(self, chunks: Sequence[bytes | memoryview], path: str | None = None) -> None:
        self._chunks = chunks
        self._path = path
        self._size = sum(map(len, chunks))
        self._source: _MappedFile | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> ModelBytes:
        path = os.path.abspath(path)
        image = cls([view := load(path)], path)
        if isinstance(view.obj, _MappedFile):
            image._source = view.obj
        return image

    def depend_on(self, original: ModelBytes) -> None:
        """Note that the chunks may be views of `original`."""
        self._source = original._source

    def _require_unchanged_source(self) -> None:
        if self._source is not None and self._source.has_changed():
            raise RequestError(
                f"{self._source.path} has changed since it was read. A model of over "
                f"{LARGE >> 20} MiB is not copied, so its file must stay as it is until the result "
                "is saved. Run it again."
            )

    @property
    def view(self) -> memoryview:
        return memoryview(self._chunks[0] if len(self._chunks) == 1 else bytes(self))

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        self._require_unchanged_source()
        content = b"".join(self._chunks)
        self._require_unchanged_source()
        return content

    def __reduce__(self) -> tuple[object, ...]:
        return ModelBytes, ([bytes(self)],)  # views cannot be pickled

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
                self._write(stream)
            return
        if not os.path.basename(path):
            raise FileNotFoundError(errno.ENOENT, "there is no such folder")
        path = os.path.realpath(path)  # a link stays a link
        draft = os.path.join(os.path.dirname(path), f".tflite-post-{os.urandom(6).hex()}")
        try:
            with open(draft, "xb") as stream:
                if mode is not None:  # first, so that a private model is never open to others
                    os.chmod(draft, stat.S_IMODE(mode))
                self._write(stream)
            os.replace(draft, path)
            if self._source is not None and self._source.path == path:
                self._source.is_saved_over = True
        finally:
            with suppress(OSError):
                os.remove(draft)

    def _write(self, stream: BinaryIO) -> None:
        self._require_unchanged_source()
        stream.writelines(self._chunks)
        self._require_unchanged_source()

    @contextmanager
    def shared(self) -> Iterator[ModelFile]:
        """The model for another process. A large one goes by way of the disk."""
        if self._size <= LARGE:
            yield bytes(self)
        elif self._path:
            self._require_unchanged_source()
            yield self._path
        else:
            import tempfile

            with tempfile.TemporaryDirectory(prefix="tflite-post-") as folder:
                self.save(path := os.path.join(folder, "model.tflite"))
                yield path
