"""Element types."""

from __future__ import annotations

from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np


class DType(IntEnum):
    """A tensor's element type, numbered as in the file."""

    FLOAT32 = 0
    FLOAT16 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    STRING = 5
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT64 = 10
    COMPLEX128 = 11
    UINT64 = 12
    RESOURCE = 13
    VARIANT = 14
    UINT32 = 15
    UINT16 = 16
    INT4 = 17
    BFLOAT16 = 18
    INT2 = 19
    UINT4 = 20
    FLOAT8_E4M3FN = 21
    FLOAT8_E5M2 = 22

    @classmethod
    def of(cls, array: np.ndarray[Any, Any]) -> DType:
        return _by_numpy(array.dtype)

    @cached_property
    def label(self) -> str:
        return self.name.lower()

    @cached_property
    def is_plain(self) -> bool:
        """Whether numpy stores it as the file does."""
        return self.label not in _BITS

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.label)

    @cached_property
    def bits(self) -> int:
        """The size of an element, or 0 where it has no fixed size."""
        return 8 * self.numpy.itemsize if self.is_plain else _BITS[self.label]

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.label

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.label

    @cached_property
    def is_real(self) -> bool:
        """Whether numpy holds it as numbers that can be put in order."""
        return self.is_plain and (self.is_integer or self.is_float)

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value. Integer limits are exact Python integers."""
        if self.is_integer:
            low = 0 if self.label[0] == "u" else -(2 ** (self.bits - 1))
            return low, low + 2**self.bits - 1
        return (0, 1) if self is DType.BOOL else (-np.inf, np.inf)


@cache
def _by_numpy(dtype: np.dtype[Any]) -> DType:
    return DType[dtype.name.upper()]  # numpy builds that name anew each time


_BITS = {
    "string": 0,
    "resource": 0,
    "variant": 0,
    "int2": 2,
    "int4": 4,
    "uint4": 4,
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
    "bfloat16": 16,
}
