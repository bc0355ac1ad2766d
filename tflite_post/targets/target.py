"""Where a model has to run: what is supported there, what things cost, and how it is checked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tflite_post.ir import Graph, Model, Op
from tflite_post.ops.kinds import data_position
from tflite_post.rewrite import DeclinedError, Rule
from tflite_post.rewrite.cost import Cost, Harm
from tflite_post.runtime.session import Kernels
from tflite_post.targets.device import Device

Restriction: TypeAlias = Callable[[Op, Sequence[Op]], None]
"""A guard on a new op, given the ops of its kind that it replaces."""


class Requirement(NamedTuple):
    """Something that every op of the result has to fit."""

    title: str
    why_not: Callable[[Op], str | None]


class Target(NamedTuple):
    name: str
    devices: Sequence[Device] = ()  # on none of them may a rewrite make the model worse
    requirements: Sequence[Requirement] = ()  # an op that fails one is lowered, or refused
    time: Callable[[Op], float] | None = None  # in any unit; with it, the model is tuned
    rules: Sequence[Rule] = ()  # its own lowerings and speed-ups
    restrict: Callable[[Model], Restriction] | None = None  # for what the rules bring in
    restriction: Restriction | None = None  # `for_model` sets it
    watched: Sequence[Device] = ()  # the report names an op that these refuse
    kernels: tuple[Kernels, ...] = ()  # the check runs the result on these too
    pins_sizes: bool = False  # its callers resize no input
    has_static_shapes: bool = False  # it runs every op at the shapes in the file
    plans_memory: bool = False  # it takes an offline memory plan
    loads_outside_buffers: bool = True  # those behind the flatbuffer

    def __str__(self) -> str:
        return " and ".join(requirement.title for requirement in self.requirements)

    def requiring(self, requirement: Requirement) -> Target:
        return self._replace(requirements=(*self.requirements, requirement))

    def for_model(self, model: Model) -> Target:
        return self._replace(restriction=self.restrict and self.restrict(model))

    def why_unsupported(self, op: Op) -> str | None:
        return next(filter(None, (r.why_not(op) for r in self.requirements)), None)

    def supports(self, op: Op) -> bool:
        return not self.why_unsupported(op)

    def cost(self, ops: Collection[Op]) -> Cost:
        return Cost(
            unsupported=sum(not self.supports(op) for op in ops) if self.requirements else 0,
            time=sum(map(self.time, ops)) if self.time else 0,
            ops=len(ops),
            harms={device: harm for device in self.devices if (harm := device.harm(ops))},
        )

    def graph_harms(self, graphs: Iterable[Graph]) -> dict[Hashable, Harm]:
        """Those that no single op shows."""
        return {
            (device, graph.origin, key): harm
            for graph in graphs
            for device in self.devices
            for key, harm in device.graph_harms(graph)
        }

    def admit(self, new_ops: Collection[Op], old_ops: Collection[Op]) -> None:
        """An op that is not supported may only take the place of another of its kind."""
        alike: dict[str, list[Op]] = {op.kind: [] for op in new_ops if not op.is_custom}
        for op in (op for op in old_ops if op.kind in alike):
            alike[op.kind].append(op)
        for op in (op for op in new_ops if op.kind in alike):
            if (why := self.why_unsupported(op)) and all(map(self.supports, alike[op.kind])):
                raise DeclinedError(f"{self} would not take {describe(op)}: {why}")
            if self.restriction:
                self.restriction(op, alike[op.kind])


def describe(op: Op) -> str:
    """An op's kind with the type of its data."""
    x = op.optional_input(data_position(op.kind))
    return f"{x.dtype.label} {op.label}" if x else op.label
