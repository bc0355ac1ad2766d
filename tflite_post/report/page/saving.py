"""Writes a page, but never in the place of a model."""

from __future__ import annotations

import os
from contextlib import suppress

from tflite_post.errors import UsageError
from tflite_post.format import Image


def save(page: str, path: str | os.PathLike[str]) -> None:
    path = os.fspath(path)
    if path.lower().endswith(".tflite") or _holds_a_model(path):
        raise UsageError(f"--html would take the place of the model {path}. Name a .html file.")
    Image([page.encode()]).save(path)


def _holds_a_model(path: str) -> bool:
    if os.path.isfile(path):  # to read a pipe or a terminal would block
        with suppress(OSError), open(path, "rb") as stream:
            return stream.read(8)[4:] == b"TFL3"
    return False
