"""What a rewrite does to a model's numbers, which depends on the ops around it."""

from collections.abc import Iterable

import numpy as np

from tflite_post.analysis.sensitivity import Sensitivity
from tflite_post.analysis.special_values import SpecialValues
from tflite_post.ir import DType, Model, Tensor
from tflite_post.ops.kinds import COPIES
from tflite_post.rewrite.change import Change
from tflite_post.rewrite.guards import require
from tflite_post.rewrite.rule import Fidelity, Rule


class Numerics:
    """Each analysis is made when the first rewrite needs it, and then follows the changes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sensitive: Sensitivity | None = None
        self._special: SpecialValues | None = None

    def fidelity(self, rule: Rule, is_exact: bool, change: Change) -> Fidelity:
        """Rounding is lossy on coarse values, and where it reaches an op that makes them."""
        if is_exact or rule.fidelity is not Fidelity.ROUNDING:
            return Fidelity.EXACT if is_exact else rule.fidelity
        self._sensitive = self._sensitive or Sensitivity(self._model)
        if any(old in self._sensitive for old in change.values):
            return Fidelity.LOSSY
        rounded = (t for t in change.new_tensors if not _is_rearranged(t, change.old_tensors))
        involved = (*change.values, *rounded)
        is_coarse = any(t.is_quantized or t.dtype is DType.FLOAT16 for t in involved)
        return Fidelity.LOSSY if is_coarse else Fidelity.ROUNDING

    def require_no_special_values(self, change: Change) -> None:
        if not change.changes_arithmetic:
            return
        special = self._special = self._special or SpecialValues(self._model)
        computing = (op for op in change.old_ops if op.kind not in COPIES)
        is_finite = not any(map(special.meets_non_finite, computing))
        require(is_finite, "a NaN or an infinity can arise here, on which kernels disagree")
        is_unsigned = not any(map(special.has_telling_zeros, change.values))
        require(is_unsigned, "it could change the sign of a zero, which a later op tells apart")

    def follow(self, change: Change, holders: Iterable[Tensor]) -> None:
        """Take in a committed change. `holders` are the tensors that now have its values."""
        if self._special:
            self._special.follow(change.new_ops)
        # Either side may take the other's readers.
        moved = (*change.values, *change.values.values())
        if self._sensitive and any(tensor in self._sensitive for tensor in moved):
            self._sensitive.mark([*holders, *(t for op in change.new_ops for t in op.operands)])


def _is_rearranged(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    """Whether a constant has the very numbers of another, so that nothing was rounded."""
    if tensor.dtype is DType.FLOAT32 or (value := tensor.value) is None:
        return False
    alike = (other.value for other in others if other.encoding == tensor.encoding)
    return any(
        v is not None and np.array_equal(np.sort(v, None), np.sort(value, None)) for v in alike
    )
