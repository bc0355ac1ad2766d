"""How a rule declines."""

from typing import TypeVar

from tflite_post.ir import Tensor

T = TypeVar("T")


class DeclinedError(Exception):
    """The pattern is there, but the rewrite would be wrong or unwise. The message says why."""

    def __init__(self, reason: str, option: str = "") -> None:
        super().__init__(reason)
        self.option = option  # the flag that would allow the rewrite


def require(condition: object, reason: str, option: str = "") -> None:
    """A guard, and its line in `--explain`."""
    if not condition:
        raise DeclinedError(reason, option)


def known(value: T | None, reason: str) -> T:
    """A guard that hands back what it found."""
    if value is None:
        raise DeclinedError(reason)
    return value


def require_unshared(*tensors: Tensor) -> None:
    for tensor in tensors:
        require(len(tensor.readers) == 1, "a value in between has another reader, or is an output")
