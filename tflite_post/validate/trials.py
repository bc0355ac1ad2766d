"""What a graph is fed, and how often."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tflite_post.ir import Array, Tensor, is_static
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.ops.effects import touches_state
from tflite_post.validate.differences import Differences
from tflite_post.validate.measure import as_held_by, coarser
from tflite_post.validate.noise import Noise
from tflite_post.validate.special_values import is_singular

Feeds = Mapping[Tensor, Array]

STATEFUL_STEPS = 3
_THOROUGH_TRIALS = 5
_CHEAP_MACS = 50_000_000


class Trials:
    """The user's samples, or else noise in one style after another."""

    def __init__(self, differences: Differences, samples: Sequence[Feeds] = ()) -> None:
        self.differences, self.pair, self.samples = differences, differences.pair, samples
        ops = self.pair.a.ops
        self.steps = STATEFUL_STEPS if any(map(touches_state, ops)) else 1
        self.is_dynamic = not all(is_static(tensor.shape) for tensor in self.pair.b.inputs)
        self.is_cheap = is_cheap = sum(map(multiply_accumulates, ops)) < _CHEAP_MACS
        self.wanted = max(3 if is_cheap and differences.stretches else 1, 1 + self.is_dynamic)
        # With no rule to vouch for it, such an op most likely differs on some input.
        if self.pair.touched is None and any(s.is_retuned for s in differences.stretches):
            self.wanted = _THOROUGH_TRIALS

    def __iter__(self) -> Iterator[tuple[Noise, list[Feeds]]]:
        """For each trial, a source of further noise, and the original's inputs at each step."""
        for noise in Noise.styles():
            yield noise, self._steps(noise)
            if self.samples:
                return

    def singular(self) -> Iterator[tuple[Noise, list[Feeds]]]:
        """Further trials, for a graph in which a zero can make a NaN or an infinity."""
        is_wanted = self.is_cheap and self.differences.stretches and not self.samples
        if is_wanted and any(map(is_singular, (*self.pair.a.ops, *self.pair.b.ops))):
            yield from ((noise, self._steps(noise)) for noise in Noise.singular())

    def _steps(self, noise: Noise) -> list[Feeds]:
        replacements = {self.pair.twins.get(tensor): tensor for tensor in self.pair.b.inputs}
        steps = self.samples or [self._noise(noise, replacements) for _ in range(self.steps)]
        return [self._shared(feeds, replacements) for feeds in steps]

    def _noise(self, noise: Noise, replacements: Mapping[Tensor | None, Tensor]) -> Feeds:
        values = {t: noise.value(t, replacements.get(t)) for t in self.pair.a.inputs}
        return {tensor: value for tensor, value in values.items() if value is not None}

    def _shared(self, feeds: Feeds, replacements: Mapping[Tensor | None, Tensor]) -> Feeds:
        """Where the result takes a coarser type, both models get values that it can hold."""
        shared = dict(feeds)
        for tensor, value in feeds.items():
            if (replacement := replacements.get(tensor)) and coarser(
                tensor, replacement
            ) is replacement:
                shared[tensor] = as_held_by(replacement, value, tensor)
        return shared
