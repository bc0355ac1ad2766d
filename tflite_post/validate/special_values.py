"""The ops that make a NaN or an infinity of a zero, or that tell -0 from +0."""

from functools import cached_property

import numpy as np

from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Array, Graph, Op, Tensor
from tflite_post.ops import kinds
from tflite_post.runtime.pieces import Pieces, Values
from tflite_post.runtime.session import Engine
from tflite_post.validate.measure import measure
from tflite_post.validate.verdict import Gap

# By kind, the operands at which the sign of a zero shows, and all those at which a zero is special.
_SIGNED = {
    "ATAN2": (0, 1),
    "BITCAST": (0,),
    "DIV": (1,),
    "FLOOR_DIV": (1,),
    "POW": (0,),
    "RSQRT": (0,),
}
_SINGULAR = {**_SIGNED, "FLOOR_MOD": (1,), "LOG": (0,), "SQRT": (0,)}
_KEEP_ZEROS = (kinds.ELEMENTWISE | kinds.MOVERS | kinds.REDUCTIONS | kinds.POOLS) | kinds.kinds(
    "CONCATENATION PACK PAD PADV2 SELECT"
)


def is_singular(op: Op) -> bool:
    return bool(_floats_at(op, _SINGULAR.get(op.kind, ())))


def _floats_at(op: Op, positions: tuple[int, ...]) -> list[Tensor]:
    operands = map(op.optional_input, positions)
    return [t for t in operands if t and t.dtype.is_float and not is_weight(t)]


class SignedZeros:
    """-0 equals +0, so a region that gives one for the other is judged by the ops that tell."""

    def __init__(self, graph: Graph, engine: Engine, original: Values) -> None:
        self.graph, self.engine, self.original = graph, engine, original

    @cached_property
    def _sensitive(self) -> set[Tensor]:
        """The tensors whose zeros can reach such an op."""
        found: set[Tensor] = set()
        for op in reversed(self.graph.ops):
            found.update(_floats_at(op, _SIGNED.get(op.kind, ())))
            if op.kind in _KEEP_ZEROS and not found.isdisjoint(op.outputs):
                found.update(op.operands)
        return found

    def effects(self, tensor: Tensor, ours: Array, theirs: Array) -> list[Gap]:
        """What changes later in the original if the zeros of `tensor` take the other signs."""
        is_comparable = ours.dtype.kind == theirs.dtype.kind == "f" and ours.shape == theirs.shape
        if not is_comparable or tensor not in self._sensitive:
            return []
        flipped = (ours == 0) & (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))
        if not flipped.any():
            return []
        ops = self._readers(tensor)
        given = {t: self.original(t) for op in ops for t in op.operands if not t.is_constant}
        known = {t: v for t, v in given.items() if v is not None and t.producer not in ops}
        first, second = (
            Pieces(self.engine, {**known, tensor: value}).run(ops).values
            for value in (ours, np.where(flipped, -ours, ours))
        )
        ends = (op.out for op in ops if op.kind in _SIGNED)
        gaps = (measure(t, first[t], t, second[t]) for t in ends if t in first and t in second)
        return [gap for gap in gaps if gap.error]

    def _readers(self, tensor: Tensor) -> list[Op]:
        reached, ops = {tensor}, []
        for op in self.graph.ops:
            passes_on = op.kind in _KEEP_ZEROS and not self._sensitive.isdisjoint(op.outputs)
            if (passes_on or op.kind in _SIGNED) and not reached.isdisjoint(op.operands):
                reached.update(op.outputs)
                ops.append(op)
        return ops
