"""What a check found."""

from enum import Enum
from typing import NamedTuple

from tflite_post.ir import Shape


class Verdict(str, Enum):
    IDENTICAL = "identical"
    WITHIN_TOLERANCE = "within tolerance"
    PARTLY_CHECKED = "partly checked"
    DIFFERENT = "different"

    def __str__(self) -> str:
        return self.value


class Limits(NamedTuple):
    """Tolerances that the user sets, in place of those that follow from the rules."""

    rtol: float | None = None
    atol: float | None = None
    steps: int | None = None


class Gap(NamedTuple):
    """The largest difference between two tensors."""

    tensor: str
    error: float = 0.0
    peak: float = 0.0  # the largest magnitude in the original
    steps: int | None = None  # where the tensor is quantized
    shapes: tuple[Shape, Shape] | None = None  # the original's and the other, if they differ

    @property
    def relative(self) -> float:
        return self.error / self.peak if self.peak else self.error

    def __str__(self) -> str:
        if self.shapes:
            ours, theirs = map(list, self.shapes)
            return f"a shape of {theirs} for {ours} in '{self.tensor}'"
        if self.steps is not None:
            return f"{self.steps} quantization step{'s' * (self.steps != 1)} in '{self.tensor}'"
        return f"{self.error:.3g} ({self.relative:.2g} of its peak) in '{self.tensor}'"


class Suspect(NamedTuple):
    """A changed region that rules touched, and that failed the check or could not be run."""

    graph: int  # its number in the original
    ops: frozenset[int]  # the `origin` of the original's ops in the region
    rules: tuple[str, ...]
    reason: str  # a clause


class Check:
    """The outcome of comparing two models. It is true unless they differ."""

    def __init__(self) -> None:
        self.faults: list[str] = []  # each way in which they differ, the earliest first
        self.suspects: list[Suspect] = []  # some faults have none
        self.checked: list[str] = []
        self.left_out: list[str] = []
        self.gaps: list[Gap] = []  # of each changed region, on the original's own tensors
        self.output_gaps: list[Gap] = []  # from end to end, where error can pile up
        self.top1_agreement: float | None = None

    @property
    def verdict(self) -> Verdict:
        if self.faults:
            return Verdict.DIFFERENT
        if self.left_out:
            return Verdict.PARTLY_CHECKED
        return Verdict.WITHIN_TOLERANCE if self.gaps or self.output_gaps else Verdict.IDENTICAL

    def __bool__(self) -> bool:
        return not self.faults
