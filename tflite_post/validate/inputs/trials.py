"""What a graph is fed, and how often: the user's samples, or else seeded noise."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Array, DType, Op, Shape, Tensor, is_static
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.ops.effects import touches_state
from tflite_post.ops.quantization import is_per_tensor, real_range
from tflite_post.validate.inputs.samples import Feeds
from tflite_post.validate.pairing.regions import Differences
from tflite_post.validate.special_values import is_singular

STATEFUL_STEPS = 3
_THOROUGH_TRIALS = 5
_MAX_CHEAP_MACS = 50_000_000
MAX_BYTES = 1 << 32
_TEXT = (b"the quick brown fox", b"jumps", b"over 13 lazy dogs, twice")


class Style(NamedTuple):
    """One way to fill inputs. A model that refuses one is tried with the next."""

    batch: int | None  # for a dynamic first axis; None is the stored size
    size: int | None  # for other dynamic axes
    floats: tuple[float, float]
    integers: tuple[int, int]
    amplitude: float = 1  # the share of a quantized range that is used, around zero
    keeps_stored: bool = True  # a stored size above 1 is no placeholder, and is likeliest to run
    is_whole: bool = False  # floats are whole numbers, so that many are zero or equal


STYLES = (
    Style(None, None, (-4, 4), (0, 7)),
    Style(2, 17, (0, 1), (-400, 400), 1 / 16, keeps_stored=False),
    Style(None, 32, (-40, 40), (0, 1)),
    Style(3, None, (0, 255), (1, 1), 0),  # silence, in which the biases alone decide
    Style(2, 64, (-1, 1), (0, 1), 1 / 4),
    Style(None, 224, (0.5, 2), (0, 0)),
    Style(None, 256, (0.5, 2), (1, 2)),
)
# Zeros and equal values, at which a quotient or a root may be no number.
_SINGULAR_STYLES = (
    Style(None, None, (0, 0), (0, 0), 0),
    Style(None, None, (-1, -1), (1, 1), 0),
    Style(None, None, (-1, 1), (0, 1), 1 / 16, is_whole=True),
)


class Noise:
    def __init__(self, seed: int, style: Style) -> None:
        self.random = np.random.default_rng(seed)
        self.style = style

    def shape(self, tensor: Tensor) -> Shape:
        stored, shape = tensor.stored_shape, tensor.shape
        if shape is None or is_static(shape):
            return stored if shape is None else shape
        stored = stored if len(stored) == len(shape) else (1,) * len(shape)
        sizes = enumerate(zip(shape, stored, strict=True))
        return tuple(self._size(axis, held) if size == -1 else size for axis, (size, held) in sizes)

    def _size(self, axis: int, stored: int) -> int:
        if not axis:
            return self.style.batch or max(stored, 1)
        if stored <= 1:
            return self.style.size or 1
        return stored if self.style.keeps_stored else (stored + 1) // 2

    def value(self, tensor: Tensor, new_input: Tensor | None = None) -> Array | None:
        """In a shape and range that suit `new_input` too. None for what Python cannot feed."""
        shape = self.shape(new_input if new_input and not new_input.perm else tensor)
        dtype, random = tensor.dtype, self.random
        if np.prod(shape, dtype=float) * max(dtype.bits // 8, 8) > 2 * MAX_BYTES:
            return None
        if dtype is DType.STRING:
            return np.asarray(np.array(_TEXT)[random.integers(len(_TEXT), size=shape)])
        if not dtype.is_plain:
            return None
        if dtype.is_integer or dtype is DType.BOOL:
            least, most = self._integer_range(tensor)
            return np.asarray(random.integers(least, most, shape, dtype.numpy, endpoint=True))
        low, high = self._float_range(tensor, new_input)
        value = low + (high - low) * random.random(shape, np.float32)
        return np.asarray(np.floor(value + 0.5) if self.style.is_whole else value, dtype.numpy)

    def _integer_range(self, tensor: Tensor) -> tuple[int, int]:
        low, high = tensor.dtype.limits
        if tensor.quant and is_per_tensor(tensor):
            low, high = self._attenuated(low, high, tensor.quant.zero_point)
            return math.floor(low), math.ceil(high)
        if not tensor.is_quantized and tensor.dtype.bits > 16:  # likely an index or a count
            low, high = max(low, self.style.integers[0]), self.style.integers[1]
        return int(low), int(high)

    def _float_range(self, tensor: Tensor, new_input: Tensor | None) -> tuple[float, float]:
        expected = _expected_range(tensor) or _expected_range(new_input)
        return self._attenuated(*expected, zero=0) if expected else self.style.floats

    def _attenuated(self, low: float, high: float, zero: float) -> tuple[float, float]:
        """Loud noise alone would leave some channels saturated, or dead behind a RELU."""
        zero, share = min(max(zero, low), high), self.style.amplitude
        return zero + (low - zero) * share, zero + (high - zero) * share


def _expected_range(tensor: Tensor | None) -> tuple[float, float] | None:
    """Its quantization, or that of a QUANTIZE that reads it, tells what the model expects."""
    if tensor is None:
        return None
    readers = (op for op in tensor.readers if isinstance(op, Op) and not op.is_opaque)
    grids = (tensor, *(op.out for op in readers if op.kind == "QUANTIZE"))
    return next((real_range(grid) for grid in grids if is_per_tensor(grid)), None)


class Trials:
    """The user's samples, or else noise in one style after another."""

    def __init__(
        self,
        differences: Differences,
        samples: Sequence[Feeds] = (),
        has_failed: Callable[[], bool] = lambda: False,
    ) -> None:
        self.has_failed = has_failed  # so surely that further trials cannot change the verdict
        self.differences, self.pair, self.samples = differences, differences.pair, samples
        ops = self.pair.a.ops
        self.steps = STATEFUL_STEPS if any(map(touches_state, ops)) else 1
        self.is_dynamic = not all(is_static(tensor.shape) for tensor in self.pair.b.inputs)
        self.is_cheap = sum(map(multiply_accumulates, ops)) < _MAX_CHEAP_MACS
        self.wanted = max(3 if self.is_cheap and differences.regions else 1, 1 + self.is_dynamic)
        # In `compare`, the same ops with other weights most likely differ on some input.
        if self.pair.touched is None and any(r.has_same_kinds for r in differences.regions):
            self.wanted = _THOROUGH_TRIALS

    def __iter__(self) -> Iterator[tuple[Noise, list[Feeds]]]:
        """For each trial, a source of further noise, and the original's inputs at each step."""
        return self._in_styles(STYLES[:1] if self.samples else STYLES)

    def are_enough(self, completed: int) -> bool:
        return completed >= self.wanted or self.has_failed()

    def singular(self) -> Iterator[tuple[Noise, list[Feeds]]]:
        """Further trials, for a graph in which a zero can make a NaN or an infinity."""
        is_wanted = self.is_cheap and self.differences.regions and not self.samples
        ops = (*self.pair.a.ops, *self.pair.b.ops)
        if is_wanted and any(map(is_singular, ops)) and not self.has_failed():
            yield from self._in_styles(_SINGULAR_STYLES)

    def _in_styles(self, styles: Sequence[Style]) -> Iterator[tuple[Noise, list[Feeds]]]:
        for noise in map(Noise, count(), styles):
            steps = self.samples or [self._noise(noise) for _ in range(self.steps)]
            yield noise, [{t: self.pair.shared(t, v) for t, v in feeds.items()} for feeds in steps]

    def _noise(self, noise: Noise) -> Feeds:
        values = {t: noise.value(t, self.pair.inputs.get(t)) for t in self.pair.a.inputs}
        return {tensor: value for tensor, value in values.items() if value is not None}
