"""Where a NaN, an infinity or the sign of a zero can matter, though the inputs are finite.

Equivalent kernels disagree on these: MAXIMUM(x, 0) drops a NaN that RELU passes on, and `x * 1`
turns an infinity into the largest float. So arithmetic that can meet one has to stay as it is.
Sums and products of finite numbers are taken not to overflow.
"""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from tflite_post.analysis.ranges import value_range
from tflite_post.analysis.weights import unpacks
from tflite_post.ir import Model, Op, Tensor
from tflite_post.ops import OPS, flex, kinds
from tflite_post.ops.activations import REAL_BOUNDS, Interval, fused_activation
from tflite_post.ops.operands import ints
from tflite_post.ops.quantization import to_real

_DEPTH = 8
_MAX_EXPONENT = 88  # e to the power of more is no float32
_ANY, _NOT_NEGATIVE = Interval(), Interval(0)


class Worst(IntEnum):
    """What a tensor may hold."""

    FINITE = 0
    INFINITY = 1
    NAN = 2


_PASS_INFINITY = (kinds.COPIES | kinds.RELUS) | kinds.kinds(
    "ABS CAST CEIL DEQUANTIZE ELU EXP FLOOR MAXIMUM MAX_POOL_2D MINIMUM NEG ROUND SQUARE"
)
_SQUASH_INFINITY = kinds.kinds("LOGISTIC RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIGN TANH")
_WEIGHTED = kinds.LINEAR | {"BATCH_MATMUL", "EMBEDDING_LOOKUP"}
_NEUTRAL = {"MAXIMUM": -np.inf, "MINIMUM": np.inf}  # JAX starts a maximum from there
_DIVISIONS = kinds.kinds("DIV FLOOR_DIV FLOOR_MOD")
_NO_NEGATIVE_ZERO = kinds.kinds("ABS COS EXP LOGISTIC SQUARE SQUARED_DIFFERENCE")
_AVERAGES = kinds.kinds("AVERAGE_POOL_2D MAX_POOL_2D MEAN REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR")


class SpecialValues:
    def __init__(self, model: Model) -> None:
        self._worst: dict[Tensor, Worst] = {}
        self._signed: set[Tensor] = set()
        ops = list(model.ops())
        self.follow(ops)
        if self._worst:
            self._cross_graphs(ops)
        self._mark_signed(tensor for op in ops for tensor in _read_by_sign(op))

    def _cross_graphs(self, ops: list[Op]) -> None:
        """Calls and variables can carry a value to any graph."""
        passed = (op for op in ops if op.options.graphs or op.kind == "ASSIGN_VARIABLE")
        callees = [callee for op in ops for callee in op.options.graphs]
        given = [
            *(t for op in passed for t in op.operands),
            *(t for g in callees for t in g.outputs),
        ]
        if any(tensor in self._worst for tensor in given):
            received = (op for op in ops if op.options.graphs or op.kind == "READ_VARIABLE")
            taken = [
                *(t for op in received for t in op.outputs),
                *(t for g in callees for t in g.inputs),
            ]
            self._worst.update(dict.fromkeys(taken, Worst.NAN))
            self.follow(ops)

    def follow(self, ops: Iterable[Op]) -> None:
        """Propagate through these ops, which are in execution order."""
        for op in ops:
            floats = [tensor for tensor in op.outputs if tensor.dtype.is_float]
            if floats and (worst := self._given_by(op)):
                self._worst.update(dict.fromkeys(floats, worst))

    def meets_non_finite(self, op: Op) -> bool:
        """Whether an op may read or write a NaN or an infinity."""
        return any(tensor in self._worst for tensor in (*op.operands, *op.outputs))

    def has_telling_zeros(self, tensor: Tensor) -> bool:
        """Whether a later op gives something else for its -0 than for its +0."""
        return tensor in self._signed

    def _held_by(self, tensor: Tensor) -> Worst:
        if tensor.data is None or not tensor.dtype.is_float:
            return self._worst.get(tensor, Worst.FINITE)
        value = tensor.value
        if value is None or np.isfinite(value).all():
            return Worst.FINITE
        return Worst.NAN if np.isnan(value).any() else Worst.INFINITY

    def _given_by(self, op: Op) -> Worst:
        if op.is_custom and op.kind not in OPS:
            return Worst.NAN
        kind = _builtin_kind(op)
        # Weights are large, and no model is of use with a NaN among them.
        has_weights = kind in _WEIGHTED or (unpacks(op) and _are_weights(op.out))
        operands = [t for t in op.operands if not (has_weights and t.is_constant)]
        if kind in _NEUTRAL:
            operands = [t for t in operands if not _is_filled(t, _NEUTRAL[kind])]
        held = [self._held_by(tensor) for tensor in operands]
        worst = max(held, default=Worst.FINITE)
        if worst is Worst.INFINITY:
            if kind in _SQUASH_INFINITY or (kind == "DIV" and not held[0]):
                worst = Worst.FINITE
            elif not (kind in _PASS_INFINITY or kind == "LOG" or _only_shifts(kind, held)):
                worst = Worst.NAN
        return worst if op.is_opaque else max(worst, _arising(kind, op))

    def _mark_signed(self, tensors: Iterable[Tensor]) -> None:
        """Mark these, and the tensors before them from which the sign of a zero can come."""
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            op = tensor.producer
            if tensor in self._signed or op is None or op.kind in _NO_NEGATIVE_ZERO:
                continue
            self._signed.add(tensor)
            if op.kind not in kinds.LINEAR and op.kind != "BATCH_MATMUL":
                pending += (operand for operand in op.operands if operand.dtype.is_float)


def _builtin_kind(op: Op) -> str:
    return flex.EQUIVALENTS[op.kind].kind if op.kind in flex.EQUIVALENTS else op.kind


def _is_filled(tensor: Tensor, number: float) -> bool:
    return (value := tensor.value) is not None and bool((value == number).all())


def _are_weights(tensor: Tensor) -> bool:
    return all(isinstance(op, Op) and op.kind in _WEIGHTED for op in tensor.readers)


def _only_shifts(kind: str, held: list[Worst]) -> bool:
    return kind in ("ADD", "SUB") and Worst.FINITE in held


def _arising(kind: str, op: Op) -> Worst:
    """What an op can make of finite operands."""
    if kind in _DIVISIONS:
        return Worst.NAN if _may_be_zero(op.input(1)) else Worst.FINITE
    if kind == "EXP":
        return Worst.INFINITY if bounds(op.input(0)).high > _MAX_EXPONENT else Worst.FINITE
    if kind in ("LOG", "RSQRT", "SQRT"):
        low = bounds(op.input(0)).low
        return Worst.NAN if low < 0 else Worst(low == 0 and kind != "SQRT")
    if kind == "POW":
        return _arising_in_power(bounds(op.input(0)), bounds(op.input(1)))
    if kind == "CAST":
        return Worst(op.out.dtype.bits < 32 and op.input(0).dtype.bits > 8)
    return Worst.NAN if kind in ("BITCAST", "REDUCE_PROD") else Worst.FINITE


def _arising_in_power(base: Interval, exponent: Interval) -> Worst:
    is_whole = exponent.low == exponent.high and float(exponent.low).is_integer()
    if base.low < 0 and not is_whole:
        return Worst.NAN
    is_unbounded = not exponent.within(Interval(-8, 8))
    return Worst(is_unbounded or (exponent.low < 0 and base.low <= 0 <= base.high))


def _read_by_sign(op: Op) -> list[Tensor]:
    positions = {"ATAN2": (0, 1), "BITCAST": (0,), "DIV": (1,), "POW": (0,), "RSQRT": (0,)}
    kind = _builtin_kind(op)
    if kind not in positions or op.is_opaque:
        return []
    if kind == "POW" and bounds(op.input(1)).low >= 0:
        return []
    operands = map(op.input, positions[kind])
    return [t for t in operands if t.dtype.is_float and t.producer and _may_be_zero(t)]


def _may_be_zero(tensor: Tensor) -> bool:
    stored = tensor.producer.input(0) if unpacks(tensor.producer) else tensor
    if (value := stored.value) is not None:
        return not to_real(value, stored).all()
    low, high = bounds(tensor)
    return low <= 0 <= high


def bounds(tensor: Tensor, depth: int = _DEPTH) -> Interval:
    """Like `value_range`, also through arithmetic, but only as exact as rounding allows."""
    op = tensor.producer
    if op is None or op.is_opaque or not depth or not tensor.dtype.is_float:
        return value_range(tensor)
    with np.errstate(all="ignore"):
        found = _computed_bounds(op, depth - 1) or value_range(tensor)
    activation = fused_activation(op) if op.kind in kinds.ACTIVATED else None
    return found.clamped(REAL_BOUNDS[activation or "NONE"])


def _computed_bounds(op: Op, depth: int) -> Interval | None:
    kind, x = _builtin_kind(op), op.input(kinds.data_position(op.kind))
    if kind == "COMPLEX_ABS":
        return _NOT_NEGATIVE
    if not x.dtype.is_float:
        return None
    if kind in kinds.MOVERS or kind in _AVERAGES or kind in ("CAST", "DEQUANTIZE"):
        return bounds(x, depth)
    if kind in ("SQRT", "EXP"):
        low, high = bounds(x, depth)
        ends = np.sqrt([max(low, 0), max(high, 0)]) if kind == "SQRT" else np.exp([low, high])
        return Interval(*ends.astype(np.float32).tolist())
    if kind == "SUM":
        low = 1 if _sums_shifted_exponentials(op) else bounds(x, depth).low
        return Interval(low) if low >= 0 else None
    if kind in kinds.LINEAR or kind == "BATCH_MATMUL":  # such as a mel filter bank
        terms = (t for t in op.operands if t.dtype.is_float or t.is_quantized)
        return _NOT_NEGATIVE if all(bounds(t, depth // 2).low >= 0 for t in terms) else None
    if kind == "MUL" and x is op.input(1):
        return _NOT_NEGATIVE
    if kind == "SUB" and _maximum_of(op.input(1), x):
        return Interval(high=0)
    if kind in kinds.ARITHMETIC or kind in ("MAXIMUM", "MINIMUM", "POW"):
        return _combined(kind, bounds(x, depth), bounds(op.input(1), depth))
    return None


def _combined(kind: str, a: Interval, b: Interval) -> Interval:
    if kind == "POW":
        return _NOT_NEGATIVE if a.low >= 0 or (b.low == b.high and b.low % 2 == 0) else _ANY
    if kind == "DIV" and b.low <= 0 <= b.high:
        return _NOT_NEGATIVE if min(a.low, b.low) >= 0 else _ANY
    function = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide}.get(
        kind, np.maximum if kind == "MAXIMUM" else np.minimum
    )
    corners = function.outer(np.array(a, np.float32), np.array(b, np.float32))
    corners[np.isnan(corners)] = 0  # an open end times zero, or against another open end
    return Interval(corners.min().item(), corners.max().item())


def _unshaped(tensor: Tensor, kind: str) -> Op | None:
    """The op of this kind that gives a tensor, reshapes aside."""
    op = tensor.producer
    while op and op.kind in kinds.RESHAPES and not op.is_opaque:
        op = op.input(0).producer
    return op if op and op.kind == kind and not op.is_opaque else None


def _maximum_of(tensor: Tensor, x: Tensor) -> Op | None:
    maximum = _unshaped(tensor, "REDUCE_MAX")
    return maximum if maximum and maximum.input(0) is x else None


def _sums_shifted_exponentials(total: Op) -> bool:
    """Whether it is `sum(exp(x - max(x)))`, of which one term is 1."""
    exp = _unshaped(total.input(0), "EXP")
    shift = exp and _unshaped(exp.input(0), "SUB")
    maximum = shift and _maximum_of(shift.input(1), shift.input(0))
    if not maximum or not (rank := len(total.input(0).sizes)):
        return False
    ours, theirs = ({axis % rank for axis in ints(op.input(1)) or ()} for op in (total, maximum))
    return ours == theirs
