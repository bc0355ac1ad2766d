"""Where results are to go. A bad place is refused before the work, and not after it."""

import os
from contextlib import suppress

from tflite_post.errors import RequestError, UsageError


def require_writable(path: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise RequestError(f"cannot write {path}: it is a folder.")
    if os.path.exists(path) and not os.path.isfile(path):
        return  # a device or a pipe, which is written in place
    if not os.path.basename(path) or not os.path.isdir(folder):
        raise RequestError(f"cannot write {path}: there is no such folder.")
    if not os.access(folder, os.W_OK):
        raise RequestError(f"cannot write {path}: its folder is not writable.")


def require_place_for_page(html: str | os.PathLike[str] | None) -> None:
    if html is None:
        return
    path = os.fspath(html)
    if path.lower().endswith(".tflite") or _holds_a_model(path):
        raise UsageError(f"--html would take the place of the model {path}. Name a .html file.")
    require_writable(path)


def _holds_a_model(path: str) -> bool:
    if os.path.isfile(path):  # to read a pipe or a terminal would block
        with suppress(OSError), open(path, "rb") as stream:
            return stream.read(8)[4:] == b"TFL3"
    return False
