"""Rewrites a TensorFlow Lite model for its device, and checks that it computes the same."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tflite_post.errors import Error, MismatchError, ModelError, RequestError, UsageError

if TYPE_CHECKING:
    from tflite_post.api import Result, compare, export, inspect, optimize

__version__ = "0.1.0"
__all__ = [
    "Error",
    "MismatchError",
    "ModelError",
    "RequestError",
    "Result",
    "UsageError",
    "compare",
    "export",
    "inspect",
    "optimize",
]


def __getattr__(name: str) -> object:
    """The API brings in numpy, so it loads on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'tflite_post' has no attribute {name!r}")
    from tflite_post import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
