"""Bringing what a model already has within a target, or saying why it cannot be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tflite_post.analysis.inference import infer
from tflite_post.analysis.resizing import resizable_inputs
from tflite_post.errors import RequestError
from tflite_post.ir import Graph, Model, Op, Tensor, is_static
from tflite_post.ops.versions import is_overstated, required_version
from tflite_post.passes.interface.static_shapes import StaticShapes, sized_by_data
from tflite_post.passes.legalize import vendor_lowerings  # noqa: F401
from tflite_post.passes.legalize.lowerings import (
    LOWERINGS,
    Lowering,
    fidelity_of,
    make_broadcast_explicit,
)
from tflite_post.rewrite import DeclinedError, Fidelity, Proposal, emit, known, require
from tflite_post.rewrite.build import can_spell
from tflite_post.rewrite.change import Change
from tflite_post.rewrite.engine import Log
from tflite_post.rewrite.sensitivity import Sensitivity
from tflite_post.targets.micro.kernels import XTENSA
from tflite_post.targets.target import Target, broadcasts, describe
from tflite_post.views import Linear

_MAX_STEPS = 4  # from an op to its equivalent, and on to the equivalents of that one's ops
_MAX_LISTED = 12
_MAX_BYTES_INSIDE = 2**31 - 1
_NEEDS_LOSSY = "its equivalent rounds differently, which --lossy allows"
_NEEDS_PINS = "its equivalent needs static sizes, which --batch or --input-shape gives"
DATA_SIZED = "its size depends on the data, and TFLite Micro has only fixed sizes"


class _Route(NamedTuple):
    """A way into the target: a lowering, and what it comes to with those of its new ops."""

    first: Lowering
    fidelity: Fidelity
    steps: int


class Legalizer:
    def __init__(self, model: Model, target: Target, lossy: bool, log: Log) -> None:
        self.model, self.target, self.lossy, self.log = model, target, lossy, log
        self.failures: Counter[tuple[str, str]] = Counter()

    def fit(self, pins: StaticShapes, may_edit: bool) -> Iterator[str]:
        """Raises RequestError with every op that has no equivalent."""
        if not self.target.is_restricted:
            return
        with resizable_inputs(self.model, pins.pinned):
            self._fit_all(may_edit)
        self.failures.clear()
        edits = self.model.edits
        self._fit_all(may_edit)
        if self.model.edits > edits:
            pins.pin_as_declared()
            yield f"To fit {self.target}, the result takes only the sizes that the file states."
        if self.target.name == "micro":
            self.failures.update((describe(op), DATA_SIZED) for op in sized_by_data(self.model))
        self._raise_failures(f"the model does not fit {self.target}")
        if self.target.name == "micro" and may_edit:
            yield from self._store_shapes()
        if self.target.name == "micro" and (
            op := next(filter(XTENSA.limit, self.model.ops()), None)
        ):
            yield f"Xtensa's kernel library has no path for {form_of(op)}; other vendors' have."
        if not self.target.loads_outside_buffers:
            yield from self._move_buffers_inside()

    def _fit_all(self, may_edit: bool) -> None:
        for graph in self.model.graphs:
            for op in list(graph.ops):
                self._fit(graph, op, may_edit)
            graph.sort()

    def make_broadcasts_explicit(self) -> Iterator[str]:
        for graph in self.model.graphs:
            for op in filter(broadcasts, list(graph.ops)):
                self._widen(graph, op)
            graph.sort()
        self._raise_failures("not every broadcast can be made explicit")
        yield "No elementwise op broadcasts now."

    def _widen(self, graph: Graph, op: Op) -> None:
        try:
            require(not op.is_opaque, "the shape of an input is unknown")
            require(is_static(op.out.shape), _NEEDS_PINS)
            self._require_allowed(op, fidelity_of(make_broadcast_explicit, op))
            self._apply(graph, op, make_broadcast_explicit)
        except DeclinedError as obstacle:
            self.failures[describe(op), str(obstacle)] += 1

    def _fit(self, graph: Graph, op: Op, may_edit: bool) -> None:
        if op not in graph.ops or not self.target.misfit(op):
            return
        if may_edit and is_overstated(op):
            op.version = required_version(op)
            graph.edits += 1
            self.log.record("correct_version", Fidelity.EXACT, graph, [op])
        if not (reason := self.target.misfit(op)):
            return
        try:
            if may_edit and not op.is_opaque and self._lower(graph, op):
                return
        except DeclinedError as obstacle:
            reason += f", and {obstacle}"
        self.failures[form_of(op), reason] += 1

    def _lower(self, graph: Graph, op: Op) -> bool:
        """False if an op has no equivalent. Raises where it has one that cannot be used."""
        route = self._route(op)
        if route is None:
            require(not self._has_route_once_pinned(op), _NEEDS_PINS)
            return False
        self._require_allowed(op, route.fidelity)
        self._apply(graph, op, route.first)
        return True

    def _has_route_once_pinned(self, op: Op) -> bool:
        if all(is_static(tensor.shape) for tensor in op.operands):
            return False
        twin = op.replace([t and _pinned(t) for t in op.inputs], [t.like() for t in op.outputs])
        return infer(twin) is None and self._route(twin) is not None

    def _route(self, op: Op, taken: tuple[Lowering, ...] = ()) -> _Route | None:
        """The most faithful, and then the shortest."""
        if len(taken) == _MAX_STEPS:
            return None
        routes, obstacles = [], []
        for lowering in LOWERINGS:
            try:
                if lowering not in taken and (route := self._route_by(lowering, op, taken)):
                    routes.append(route)
            except DeclinedError as obstacle:
                obstacles.append(obstacle)
        if obstacles and not routes:
            raise obstacles[0]
        return min(routes, key=lambda route: (route.fidelity, route.steps), default=None)

    def _route_by(self, lowering: Lowering, op: Op, taken: tuple[Lowering, ...]) -> _Route | None:
        if (value := lowering(op)) is None:
            return None
        fidelity, steps = fidelity_of(lowering, op), 1
        for new in filter(self.target.misfit, _ops_between(op, value)):
            if (onward := self._route(new, (*taken, lowering))) is None:
                return None
            fidelity, steps = max(fidelity, onward.fidelity), steps + onward.steps
        return _Route(lowering, fidelity, steps)

    @cached_property
    def _sensitivity(self) -> Sensitivity:
        return Sensitivity(self.model)

    def _in_context(self, op: Op, fidelity: Fidelity) -> Fidelity:
        """As for the rules, rounding that reaches a quantized value is lossy."""
        if fidelity is Fidelity.ROUNDING and (op.out.is_quantized or op.out in self._sensitivity):
            return Fidelity.LOSSY
        return fidelity

    def _require_allowed(self, op: Op, fidelity: Fidelity) -> None:
        require(self.lossy or self._in_context(op, fidelity) is not Fidelity.LOSSY, _NEEDS_LOSSY)

    def _apply(self, graph: Graph, op: Op, lowering: Lowering) -> None:
        fidelity = self._in_context(op, fidelity_of(lowering, op))
        value = known(lowering(op), "it has no equivalent")
        if graph in op.out.readers and not _ops_between(op, value):
            value = _copy(value)  # an output needs an op of its own
        new_ops = _ops_between(op, value)
        values = value.producer.outputs if value.producer and len(op.outputs) > 1 else [value]
        change = Change(graph, Proposal(op, dict(zip(op.outputs, values, strict=True))))
        change.commit()
        self.log.record(lowering.__name__, fidelity, graph, change.old_ops)
        for new in new_ops:
            self._fit(graph, new, may_edit=True)

    def _raise_failures(self, headline: str) -> None:
        if not self.failures:
            return
        sentences = [
            f"{what} ({count} op{'s' * (count > 1)}): {reason}."
            for (what, reason), count in self.failures.most_common(_MAX_LISTED)
        ]
        if rest := len(self.failures) - len(sentences):
            sentences.append(f"And {rest} more.")
        raise RequestError(f"{headline}. {' '.join(sentences)}")

    def _store_shapes(self) -> Iterator[str]:
        """LiteRT works out a shape that the file leaves open or has wrong. TFLite Micro cannot."""
        count = 0
        for graph in self.model.graphs:
            results = (tensor for op in graph.ops for tensor in op.outputs)
            for tensor in results:
                if is_static(tensor.shape) and tensor.shape != tensor.stored_shape:
                    tensor.declared = None
                    graph.edits += 1
                    count += 1
        if count:
            yield f"Stored shapes are put right for TFLite Micro: {count} in all."

    def _move_buffers_inside(self) -> Iterator[str]:
        model, target = self.model, self.target
        if model.external_buffers:
            raise RequestError(
                f"{target} cannot load weights from other files, as this model does."
            )
        outside = [op for op in model.ops() if op.extras.custom_options_outside]
        is_marked = model.get_metadata("buffer_location") is not None
        if not (model.weights_outside or outside or is_marked):
            return
        buffers = {tensor.data for op in model.ops() for tensor in op.operands}
        if sum(len(buffer or ()) for buffer in buffers) > _MAX_BYTES_INSIDE:
            raise RequestError(f"{target} cannot load a model of over 2 GiB.")
        for op in outside:
            op.extras = op.extras._replace(custom_options_outside=False)
        model.weights_outside = False
        model.set_metadata("buffer_location", None)
        model.graphs[0].edits += 1
        yield f"The weights have moved inside the flatbuffer, where {target} looks for them."


def form_of(op: Op) -> str:
    """With the form of its weights, where that may be what a target lacks."""
    if not (linear := Linear.of(op)):
        return describe(op)
    quant = linear.weights.quant
    forms = {
        "sparse": linear.weights.extras.sparsity,
        "per-channel": op.kind == "FULLY_CONNECTED" and quant and quant.per_channel,
        "dynamic-range": linear.is_hybrid,
    }
    return " ".join([*(word for word, holds in forms.items() if holds), describe(op)])


def _pinned(tensor: Tensor) -> Tensor:
    """Dynamic sizes become 2, since a 1 would broadcast."""
    if is_static(tensor.shape):
        return tensor
    return tensor.like(tuple(2 if size == -1 else size for size in tensor.shape or ()))


def _copy(tensor: Tensor) -> Tensor:
    require(can_spell(tensor.shape), _NEEDS_PINS)
    return emit("RESHAPE", tensor, tensor.shape)


def _ops_between(op: Op, value: Tensor) -> list[Op]:
    """The new ops from the inputs of `op` to `value`, each with its version set."""
    found: dict[Op, None] = {}
    pending = [value]
    while pending:
        tensor = pending.pop()
        new = tensor.producer
        if new and new not in found and tensor not in op.inputs:
            found[new] = None
            new.version = required_version(new)
            pending += new.operands
    return list(found)
