"""Whether two models pick the same class for the user's samples."""

from __future__ import annotations

import numpy as np

from tflite_post.ir import Array, Tensor
from tflite_post.ops.quantization import to_real
from tflite_post.rewrite import Fidelity
from tflite_post.validate.tolerance import RELATIVE_TOLERANCE

_MANY_FLIPS = 8  # no chance flips that many near ties, and keeps none


class Top1:
    """Of one output, whose last axis holds the scores."""

    def __init__(self, scores: Tensor) -> None:
        self.scores = scores  # the original's
        self.shares: list[float] = []  # of the rows that agree, for each sample
        self.flips = 0  # other than at a tie
        self.has_clear_flip = False

    def add(self, ours: Array, theirs: Array) -> None:
        choice = theirs.argmax(-1)
        self.shares.append(float(np.mean(ours.argmax(-1) == choice)))
        real = to_real(ours, self.scores).astype(np.float64)
        # How far the other model's class is behind, by the original's scores.
        margin = real.max(-1) - np.take_along_axis(real, choice[..., None], -1)[..., 0]
        if self.scores.quant and self.scores.is_quantized:
            margin = margin - self.scores.quant.scale
        margin = margin / np.abs(real).max()
        self.flips += int(np.sum(margin > RELATIVE_TOLERANCE[Fidelity.ROUNDING]))
        self.has_clear_flip |= bool(np.any(margin > RELATIVE_TOLERANCE[Fidelity.LOSSY]))

    @property
    def is_lost(self) -> bool:
        """Whether no sample agrees, and ties do not account for that."""
        return not any(self.shares) and (self.has_clear_flip or self.flips >= _MANY_FLIPS)
