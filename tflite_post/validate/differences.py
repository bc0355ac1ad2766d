"""Where two graphs differ: the stretches between tensors that both have."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tflite_post.analysis.effects import is_pure
from tflite_post.ir import Graph, Op, Tensor
from tflite_post.rewrite import Fidelity
from tflite_post.validate.pairing import Pair, unpacks
from tflite_post.validate.verdict import Gap


class Stretch:
    """The ops that give `a` in the original, and those that give `b` in its place."""

    def __init__(self, a: Tensor, ops_a: list[Op], b: Tensor, ops_b: list[Op]) -> None:
        self.a, self.ops_a, self.b, self.ops_b = a, ops_a, b, ops_b
        self.rules: list[str] = []
        self.fidelity = Fidelity.EXACT
        self.gap: Gap | None = None
        self.was_run = False
        self.is_broken = False  # only the original's side runs, or it holds a changed unknown op
        self.obstacle = "its result was never a number"


class Differences:
    """Sorts the ops of `pair.b` into those that the original has too, and stretches."""

    def __init__(self, pair: Pair, graphs: Mapping[Graph, Graph], default: Fidelity) -> None:
        self.pair, self.graphs, self.default = pair, graphs, default
        self.anchors_b: Collection[Tensor] = {*pair.twins, *pair.b.inputs}
        self.anchors_a: Collection[Tensor] = {*pair.twins.values(), *pair.a.inputs}
        self.stretches: list[Stretch] = []
        self.changed: list[Op] = []
        self.faults: list[str] = []
        effects = iter([op for op in pair.a.ops if not op.outputs])
        for op in pair.b.ops:
            self._classify(op, next(effects, None) if not op.outputs else self._counterpart(op))
        for tensor in pair.b.outputs:
            if tensor.is_constant and tensor in pair.twins:
                self._add(pair.twins[tensor], tensor, primary=True)
        if pair.touched is None and (lost := next(effects, None)):
            self.faults.append(f"The second model lacks {lost}.")

    def _counterpart(self, op: Op) -> Op | None:
        twins = (self.pair.twins[tensor] for tensor in op.outputs if tensor in self.pair.twins)
        return next((twin.producer for twin in twins), None)

    def _classify(self, op: Op, old: Op | None) -> None:
        twins = self.pair.twins
        if old and self._is_same_kernel(old, op):
            moved = [
                (a, b)
                for a, b in zip(old.inputs, op.inputs, strict=True)
                if not self._is_same(a, b)
            ]
            if not moved:
                self.changed += [op] * (not _is_declared_alike(old, op))
                return
            # Such an op cannot run alone, but it is enough that it reads the same values.
            if not is_pure(op) and all(a and b and a.encoding == b.encoding for a, b in moved):
                for a, b in moved:
                    if a and b:
                        self._add(a, b, primary=False)
                return
        self.changed.append(op)
        if not op.outputs and self.pair.touched is None:
            self.faults.append(f"The first model has nothing like {op}.")
        for tensor in op.outputs:
            if tensor in twins:
                self._add(twins[tensor], tensor, primary=True)

    def _is_same_kernel(self, old: Op, new: Op) -> bool:
        if (old.kind, len(old.inputs), len(old.outputs)) != (
            new.kind,
            len(new.inputs),
            len(new.outputs),
        ):
            return False
        if old.options is not new.options and not self._are_same_options(old, new):
            return False
        if any(old.extras) or any(new.extras):
            inner = [[t.encoding for t in op.extras.intermediates] for op in (old, new)]
            if old.extras.custom_options != new.extras.custom_options or inner[0] != inner[1]:
                return False
        return all(
            a.encoding == b.encoding and self.pair.twins.get(b, a) is a
            for a, b in zip(old.outputs, new.outputs, strict=True)
        )

    def _are_same_options(self, old: Op, new: Op) -> bool:
        if not new.options.graphs:
            return old.options == new.options

        def original(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(original, value))
            return self.graphs.get(value) if isinstance(value, Graph) else value

        return old.options.fields == {k: original(v) for k, v in new.options.fields.items()}

    def _is_same(self, a: Tensor | None, b: Tensor | None) -> bool:
        if a is None or b is None:
            return a is b
        if a.encoding != b.encoding:
            return False
        if b in self.pair.twins:
            return self.pair.twins[b] is a
        if a.producer and b.producer:
            packed = unpacks(a.producer) and a.producer.kind == b.producer.kind
            return packed and self._is_same(a.producer.input(0), b.producer.input(0))
        return not (a.producer or b.producer) and _content(a) == _content(b)

    def _add(self, a: Tensor, b: Tensor, primary: bool) -> None:
        ops_a = _cone(a, self.anchors_a) if primary or a not in self.anchors_a else []
        ops_b = _cone(b, self.anchors_b) if primary or b not in self.anchors_b else []
        stretch = Stretch(a, ops_a, b, ops_b)
        touched = self.pair.touched or {}
        rules = {
            rule for op in ops_a if op.origin is not None for rule in touched.get(op.origin, ())
        }
        stretch.rules = sorted({name for name, _ in rules})
        stretch.fidelity = max((fidelity for _, fidelity in rules), default=self.default)
        self.stretches.append(stretch)

    @property
    def are_all_run(self) -> bool:
        return all(stretch.was_run for stretch in self.stretches)


def _content(tensor: Tensor) -> tuple[object, ...]:
    details = tensor.extras.details
    scales = details and [t and _content(t) for t in (details.scales, details.zero_points)]
    extras = tensor.extras.sparsity, tensor.extras.external_buffer, details and details.payload
    return tensor.dtype, tensor.shape, tensor.data, tensor.is_variable, extras, scales


def _is_declared_alike(old: Op, new: Op) -> bool:
    declared = [[tensor.declared for tensor in op.outputs] for op in (old, new)]
    return old.version == new.version and declared[0] == declared[1]


def _cone(end: Tensor, anchors: Collection[Tensor]) -> list[Op]:
    ops: dict[Op, None] = {}
    pending = [end.producer]
    while pending:
        op = pending.pop()
        if op is not None and op not in ops:
            ops[op] = None
            pending += (tensor.producer for tensor in op.operands if tensor not in anchors)
    return list(ops)
