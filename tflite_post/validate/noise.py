"""Seeded inputs, for when the user gives none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.quantization import to_real
from tflite_post.ir import Array, DType, Op, Shape, Tensor, is_static

MOST_BYTES = 1 << 32
_TEXT = (b"the quick brown fox", b"jumps", b"over 13 lazy dogs, twice")


class Style(NamedTuple):
    """One way to fill inputs. A model that refuses one is tried with the next."""

    batch: int | None  # for a dynamic first axis; None is the stored size
    size: int | None  # for other dynamic axes
    floats: tuple[float, float]
    integers: tuple[int, int]


_STYLES = (
    Style(None, None, (-4, 4), (0, 7)),
    Style(2, 17, (0, 1), (-400, 400)),
    Style(None, 32, (-40, 40), (0, 1)),
    Style(3, None, (0, 255), (1, 1)),
    Style(2, 64, (-1, 1), (0, 1)),
    Style(None, 224, (0.5, 2), (0, 0)),
    Style(None, 256, (0.5, 2), (1, 2)),
)


class Noise:
    def __init__(self, seed: int, style: Style) -> None:
        self.random = np.random.default_rng(seed)
        self.style = style

    @classmethod
    def styles(cls) -> Iterator[Noise]:
        return (cls(seed, style) for seed, style in enumerate(_STYLES))

    def shape(self, tensor: Tensor) -> Shape:
        stored, shape = tensor.stored_shape, tensor.shape
        if shape is None or is_static(shape):
            return stored if shape is None else shape
        stored = stored if len(stored) == len(shape) else (1,) * len(shape)
        wanted = [(self.style.size if axis else self.style.batch) for axis in range(len(shape))]
        # A stored size above 1 is no placeholder, and is likelier to run than ours.
        return tuple(
            size if size != -1 else held if held > 1 and axis else want or max(held, 1)
            for axis, (size, held, want) in enumerate(zip(shape, stored, wanted, strict=True))
        )

    def value(self, tensor: Tensor, shape: Shape | None = None) -> Array | None:
        """None for what Python cannot feed."""
        shape = self.shape(tensor) if shape is None else shape
        dtype, random = tensor.dtype, self.random
        if np.prod(shape, dtype=float) * max(dtype.bits // 8, 8) > 2 * MOST_BYTES:
            return None
        if dtype is DType.STRING:
            return np.asarray(np.array(_TEXT)[random.integers(len(_TEXT), size=shape)])
        if not dtype.is_plain:
            return None
        if dtype.is_integer or dtype is DType.BOOL:
            low, high = dtype.limits
            if not tensor.is_quantized and dtype.bits > 16:  # likely an index or a count
                low, high = max(low, self.style.integers[0]), self.style.integers[1]
            return np.asarray(
                random.integers(int(low), int(high), shape, dtype.numpy, endpoint=True)
            )
        low, high = self._float_range(tensor)
        return np.asarray(low + (high - low) * random.random(shape, np.float32), dtype.numpy)

    def _float_range(self, tensor: Tensor) -> tuple[float, float]:
        """A QUANTIZE that reads the tensor tells which values the model expects."""
        quantizers = (op for op in tensor.readers if isinstance(op, Op) and op.kind == "QUANTIZE")
        for out in (op.out for op in quantizers if not op.is_opaque):
            if out.quant and out.is_quantized and not out.quant.per_channel:
                low, high = to_real(np.array(out.dtype.limits), out).tolist()
                return low, high
        return self.style.floats
