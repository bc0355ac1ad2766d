"""Tensors, their quantization and their bytes."""

from __future__ import annotations

import math
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from tflite_post.ir.dtype import DType

if TYPE_CHECKING:
    from tflite_post.ir.graph import Graph
    from tflite_post.ir.op import Op

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
"""Sizes by axis; -1 is a size that is known only when the model runs."""


def is_static(shape: Shape | None) -> TypeGuard[Shape]:
    return shape is not None and -1 not in shape


class Buffer:
    """Read-only bytes that are equal by content, so a dict or a set shares them."""

    __slots__ = ("_hash", "view")
    _SAMPLE = 4096
    _CHUNK = 1 << 20

    def __init__(self, content: bytes | memoryview) -> None:
        self.view = view = memoryview(content)
        # A few samples stand for large weights, so that a mapped file need not be read.
        stride = max(self._SAMPLE, len(view) // 8)
        self._hash = len(view)
        for at in range(0, len(view), stride):
            self._hash = zlib.crc32(view[at : at + self._SAMPLE], self._hash & 0xFFFFFFFF)

    def __len__(self) -> int:
        return len(self.view)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Buffer) or self._hash != other._hash or len(self) != len(other):
            return False
        chunks = (slice(at, at + self._CHUNK) for at in range(0, len(self), self._CHUNK))
        return self is other or all(bytes(self.view[c]) == bytes(other.view[c]) for c in chunks)


class Quant(NamedTuple):
    """`real = scale * (stored - zero_point)`, for a whole tensor or along one axis."""

    raw_scales: bytes
    raw_zero_points: bytes
    axis: int = 0

    @classmethod
    def of(cls, scales: float | Array, zero_points: int | Array = 0, axis: int = 0) -> Quant:
        scales = np.asarray(scales, "<f4").ravel()
        zero_points = np.broadcast_to(np.asarray(zero_points, "<i8").ravel(), scales.shape)
        return cls(scales.tobytes(), zero_points.tobytes(), axis)

    @property
    def scales(self) -> Array:
        return np.frombuffer(self.raw_scales, "<f4")

    @property
    def zero_points(self) -> Array:
        return np.frombuffer(self.raw_zero_points or bytes(8), "<i8")

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    @property
    def per_channel(self) -> bool:
        return len(self.raw_scales) > 4


class QuantDetails(NamedTuple):
    """Custom, blockwise or multi-axis quantization. The last two keep scales in tensors."""

    scheme: int
    payload: bytes | None
    scales: Tensor | None = None
    zero_points: Tensor | None = None
    block_size: int = 0


class TensorExtras(NamedTuple):
    """What no rule looks into. It is written back as it was read."""

    minimum: bytes | None = None
    maximum: bytes | None = None
    unscaled: Quant | None = None  # zero points or an axis that come without scales
    details: QuantDetails | None = None
    sparsity: bytes | None = None
    variants: tuple[bytes, ...] | None = None
    external_buffer: int = 0


class Declared(NamedTuple):
    """What a file says of a tensor's shape, which may be a placeholder, or stale."""

    shape: Shape | None
    signature: Shape | None = None
    has_rank: bool = False

    @classmethod
    def of(cls, shape: Shape | None, placeholder: Shape | None = None) -> Declared:
        if shape is None or is_static(shape):
            return cls(shape or (), None, shape is not None)
        return cls(placeholder or tuple(map(abs, shape)), shape, True)

    @property
    def claim(self) -> Shape:
        return self.signature or self.shape or ()


class Tensor:
    """A value in a graph: an input, a constant, a variable or the result of an op."""

    __slots__ = (
        "arena_offset",
        "data",
        "declared",
        "dtype",
        "entries",
        "extras",
        "is_variable",
        "name",
        "origin",
        "perm",
        "position",
        "producer",
        "quant",
        "readers",
        "shape",
    )

    def __init__(
        self,
        dtype: DType,
        shape: Shape | None,
        quant: Quant | None = None,
        data: Buffer | None = None,
        name: str = "",
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.quant = quant
        self.data = data
        self.shape = shape  # what is known to hold; None where even the rank is not
        self.entries: Array | None = None  # of a computed shape vector; NaN where unknown
        self.declared: Declared | None = None  # None follows `shape`
        self.is_variable = False
        self.extras = _NO_EXTRAS
        self.arena_offset = -1  # its place in an offline memory plan
        self.origin: int | None = None  # which tensor of the file read has the same value
        self.position: int | None = None  # in the file to be written, if not by `origin`
        self.perm: tuple[int, ...] = ()  # if given, it equals its `origin` transposed by this
        self.producer: Op | None = None
        # Each with the positions at which it reads. The graph reads its own outputs.
        self.readers: dict[Op | Graph, list[int]] = {}

    @classmethod
    def constant(cls, value: Array, quant: Quant | None = None) -> Tensor:
        return cls(DType.of(value), value.shape, quant, Buffer(value.tobytes()))

    def like(self, shape: Shape | None = None) -> Tensor:
        """A new tensor of the same type and quantization."""
        return Tensor(self.dtype, shape, self.quant)

    @property
    def value(self) -> Array | None:
        """A read-only view of a dense constant's numbers, as stored."""
        if self.data is None or not self.dtype.is_plain or self.extras.sparsity:
            return None
        if not is_static(self.shape) or len(self.data) != self.nbytes:
            return None
        return np.ndarray(self.shape, self.dtype.numpy, self.data.view)

    @property
    def is_constant(self) -> bool:
        return self.data is not None or bool(self.extras.external_buffer)

    @property
    def is_quantized(self) -> bool:
        return self.quant is not None and self.dtype.is_integer

    @property
    def is_per_channel(self) -> bool:
        return self.quant is not None and self.quant.per_channel

    @property
    def encoding(self) -> tuple[DType, Quant | None]:
        """Equal for two tensors exactly when equal stored numbers mean the same."""
        return self.dtype, self.quant if self.dtype.is_integer else None

    @property
    def dims(self) -> Shape:
        """Its shape where the rank must be known, as it is around any op that is not opaque."""
        if self.shape is None:
            raise ValueError(f"the rank of {self!r} is unknown")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def stored_shape(self) -> Shape:
        """The shape that a runtime starts with, and that TFLite Micro keeps."""
        return (self.declared or Declared.of(self.shape)).shape or ()

    @property
    def sizes(self) -> Shape:
        """Its shape until an input is resized."""
        return self.shape if is_static(self.shape) else self.stored_shape

    @property
    def nbytes(self) -> int:
        """Its dense size; a dynamic tensor counts at its stored shape."""
        return (math.prod(self.sizes) * self.dtype.bits + 7) // 8

    def __repr__(self) -> str:
        return f"<{self.name!r} {self.dtype.label}{self.shape}>"


_NO_EXTRAS = TensorExtras()
