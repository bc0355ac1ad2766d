"""Bringing what a model already has within a target, or saying why it cannot be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tflite_post.analysis.targets import Target, describe
from tflite_post.analysis.versions import is_overstated, required_version
from tflite_post.edits.lowerings import LOWERINGS, Lowering, broadcasts, make_broadcast_explicit
from tflite_post.errors import RequestError
from tflite_post.ir import Graph, Model, Op, Tensor
from tflite_post.rewrite import DeclinedError, Fidelity, Proposal, known, require
from tflite_post.rewrite.change import Change
from tflite_post.rewrite.driver import Log

_OUTSIDE_WEIGHTS_SINCE = (2, 14, 0)
_MOST_STEPS = 4  # from an op to its equivalent, and on to the equivalents of that one's ops
_MOST_LISTED = 12


class Fitter:
    def __init__(self, model: Model, target: Target, lossy: bool, log: Log) -> None:
        self.model, self.target, self.lossy, self.log = model, target, lossy, log
        self.failures: Counter[str] = Counter()

    def fit(self, may_edit: bool) -> Iterator[str]:
        """Raises RequestError with every op that has no equivalent."""
        if not self.target.is_restricted:
            return
        for graph in self.model.graphs:
            for op in list(graph.ops):
                if op in graph.ops:
                    self._fit(graph, op, may_edit)
            graph.sort()
        self._raise(f"the model does not fit {self.target}")
        yield from self._move_buffers_inside()

    def make_broadcasts_explicit(self) -> Iterator[str]:
        for graph in self.model.graphs:
            for op in [op for op in graph.ops if broadcasts(op)]:
                try:
                    require(not op.is_opaque, "the shape of an input is unknown")
                    self._apply(graph, op, make_broadcast_explicit)
                except DeclinedError as reason:
                    self.failures[f"{op.label}: {reason}"] += 1
            graph.sort()
        self._raise("not every broadcast can be made explicit")
        yield "No elementwise op broadcasts now."

    def _fit(self, graph: Graph, op: Op, may_edit: bool) -> None:
        if self.target.misfit(op) and may_edit and is_overstated(op):
            op.version = required_version(op)
            graph.edits += 1
            self.log.record("correct_version", Fidelity.EXACT, graph, [op])
        if not (reason := self.target.misfit(op)):
            return
        try:
            route = self._route(op, ()) if may_edit and not op.is_opaque else None
            if route and self.lossy >= any(LOWERINGS[step] is Fidelity.LOSSY for step in route):
                self._apply(graph, op, route[0])
                return
            require(not route, "its equivalent rounds anew; --lossy allows that")
        except DeclinedError as obstacle:
            reason += f", and {obstacle}"
        self.failures[f"{describe(op)}: {reason}"] += 1

    def _route(self, op: Op, taken: tuple[Lowering, ...]) -> list[Lowering] | None:
        """Lowerings that bring an op within the target: one for it, then those for its new ops."""
        obstacle = None
        for lowering in (
            step for step in LOWERINGS if step not in taken and len(taken) < _MOST_STEPS
        ):
            try:
                value = lowering(op)
                new_ops = _ops_between(op, value) if value else []
                routes = [
                    self._route(new, (*taken, lowering))
                    for new in new_ops
                    if self.target.misfit(new)
                ]
                if value and all(routes):
                    return [lowering, *(step for route in routes for step in route or ())]
            except DeclinedError as error:
                obstacle = error
        if obstacle:
            raise obstacle
        return None

    def _apply(self, graph: Graph, op: Op, lowering: Lowering) -> None:
        value = known(lowering(op), "it has no equivalent")
        new_ops = _ops_between(op, value)
        change = Change(graph, Proposal(op, {op.out: value}))
        change.commit()
        self.log.record(lowering.__name__, LOWERINGS[lowering], graph, change.old_ops)
        for new in new_ops:
            self._fit(graph, new, may_edit=True)

    def _raise(self, headline: str) -> None:
        listed = [
            f"{what} ({count} op{'s' * (count > 1)})" for what, count in self.failures.items()
        ]
        if listed:
            more = f"; and {len(listed) - _MOST_LISTED} more" * (len(listed) > _MOST_LISTED)
            raise RequestError(f"{headline}. {'; '.join(listed[:_MOST_LISTED])}{more}.")

    def _move_buffers_inside(self) -> Iterator[str]:
        model, target = self.model, self.target
        if (
            target.name != "micro"
            and (target.runtime or _OUTSIDE_WEIGHTS_SINCE) >= _OUTSIDE_WEIGHTS_SINCE
        ):
            return
        if model.external_buffers:
            raise RequestError(
                f"{target} cannot load weights from other files, as this model does."
            )
        outside = [op for op in model.ops() if op.extras.custom_options_outside]
        for op in outside:
            op.extras = op.extras._replace(custom_options_outside=False)
        if model.weights_outside or outside or model.get_metadata("buffer_location") is not None:
            model.weights_outside = False
            model.set_metadata("buffer_location", None)
            model.graphs[0].edits += 1
            yield f"The weights have moved inside the flatbuffer, where {target} looks for them."


def _ops_between(op: Op, value: Tensor) -> list[Op]:
    """The new ops from the inputs of `op` to `value`, each with its version set."""
    found: dict[Op, None] = {}
    pending = [value]
    while pending:
        tensor = pending.pop()
        if tensor not in op.inputs and tensor.producer and tensor.producer not in found:
            found[tensor.producer] = None
            tensor.producer.version = required_version(tensor.producer)
            pending += tensor.producer.operands
    return list(found)
