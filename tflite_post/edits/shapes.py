"""Static shapes: pinning the inputs, and carrying their sizes through the graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tflite_post.analysis.inference import analyze, declare_new_shapes
from tflite_post.edits.ports import Port, named, ports
from tflite_post.errors import RequestError
from tflite_post.ir import Declared, Graph, Model, Op, Shape, Tensor, is_static

_MOST_NAMED = 5


class Pins:
    """The shapes that the user gave inputs, and what has to hold with them."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.shapes: dict[Graph, dict[int, Shape]] = {}  # by input of the original
        self._old_faults: Mapping[Op, str] = {}
        self._flattening: list[Op] = []

    def pin(self, batch: int | None, by_name: Mapping[str, Shape]) -> Iterator[str]:
        """An empty name stands for the only input."""
        inputs = ports(self.model, "input")
        wanted = self._batched(inputs, batch) if batch else {}
        if batch and not wanted:
            yield "No input has a batch axis to set."
        for name, shape in by_name.items():
            if not name and len(inputs) != 1:
                raise RequestError(
                    "--input-shape needs NAME=SHAPE, as the model has several inputs."
                )
            for port in named(inputs, name, "input") if name else inputs:
                wanted[port] = _fitted(port, shape, wanted.get(port, port.tensor.shape))
        self._set({port.tensor: (port.graph, shape) for port, shape in wanted.items()})
        for tensor in (t for op in self.model.ops() for t in op.operands if t.is_variable):
            if batch and tensor.shape and tensor.shape[0] == -1:
                tensor.shape = (batch, *tensor.shape[1:])

    def pin_to_stored(self) -> Iterator[str]:
        """For TFLite Micro, which runs a model at the placeholders in its file."""
        if any(op.kind == "SHAPE" for op in self.model.ops()):
            dynamic = [p for p in ports(self.model, "input") if not is_static(p.tensor.shape)]
            self._set(
                {p.tensor: (p.graph, tuple(map(abs, p.tensor.stored_shape))) for p in dynamic}
            )
            yield from (
                f"The {p} is pinned to {list(p.tensor.shape or ())}, as TFLite Micro runs it."
                for p in dynamic
            )

    def _batched(self, inputs: list[Port], batch: int) -> dict[Port, Shape]:
        """The inputs with a dynamic first axis, or in a graph without any, those where it is 1."""
        dynamic = {port.graph for port in inputs if (port.tensor.shape or ())[:1] == (-1,)}
        return {
            port: (batch, *shape[1:])
            for port in inputs
            if (shape := port.tensor.shape)
            and shape[0] in ((-1,) if port.graph in dynamic else (1, batch))
        }

    def _set(self, wanted: Mapping[Tensor, tuple[Graph, Shape]]) -> None:
        if wanted and not self.shapes:
            self._old_faults = analyze(self.model)
            self._flattening = [op for op in self.model.ops() if _keeps_samples_apart(op)]
        for tensor, (graph, shape) in wanted.items():
            if shape != tensor.shape:
                tensor.shape = shape
                graph.edits += 1
            original = np.take(shape, np.argsort(tensor.order)).tolist() if tensor.order else shape
            if tensor.origin is not None:
                self.shapes.setdefault(graph, {})[tensor.origin] = tuple(original)

    def require_consistent(self) -> None:
        if not self.shapes:
            return
        faults = {op: why for op, why in analyze(self.model).items() if op not in self._old_faults}
        present = set(self.model.ops())
        for op in self._flattening:
            is_known = is_static(op.input(0).shape) and is_static(op.out.shape)
            if op in present and is_known and not _keeps_samples_apart(op):
                faults[op] = "its fixed size would mix the elements of different samples"
        for op in (op for op in self.model.ops() if op in faults):
            raise RequestError(
                f"{op} cannot follow the new input shape: {faults[op]}. "
                "Convert the model at that size, or cut it before this op with --outputs."
            )

    def declare(self) -> Iterator[str]:
        """Store what is now known of every shape, and name what stays dynamic."""
        if not self.shapes:
            return
        self.require_consistent()
        for graph in self.model.graphs:
            for tensor in (t for t in graph.tensors() if not t.is_constant and t.shape is not None):
                if tensor.declared is None or tensor.declared.claim != tensor.shape:
                    tensor.declared = _redeclared(tensor)
            declare_new_shapes(graph)
        causes = list(self._causes())
        yield from causes[:_MOST_NAMED]
        if len(causes) > _MOST_NAMED:
            yield f"{len(causes) - _MOST_NAMED} more ops or inputs leave a size dynamic."

    def _causes(self) -> Iterator[str]:
        for port in ports(self.model, "input"):
            if not is_static(port.tensor.shape):
                yield f"The {port} is still dynamic; --input-shape pins it."
        for op in self.model.ops():
            is_open = any(
                tensor.dtype.bits and not is_static(tensor.shape) for tensor in op.outputs
            )
            if is_open and all(is_static(t.shape) or not t.dtype.bits for t in op.operands):
                cause = "only its kernel knows it" if op.is_custom else "it depends on the data"
                yield f"A size of {op} stays dynamic: {cause}."


def _redeclared(tensor: Tensor) -> Declared | None:
    """A size that stays dynamic keeps its placeholder, unless its producer can tell it."""
    shape, stored = tensor.shape or (), tensor.stored_shape
    if is_static(shape) or len(shape) != len(stored):
        return Declared.of(shape)
    if tensor.producer and not tensor.producer.is_opaque:
        return None
    return Declared.of(
        shape, tuple(held if size == -1 else size for size, held in zip(shape, stored, strict=True))
    )


def _fitted(port: Port, shape: Shape, present: Shape | None) -> Shape:
    if present and len(present) != len(shape):
        raise RequestError(
            f"the {port} has the shape {list(present)}, so it takes {len(present)} sizes."
        )
    return shape


def _keeps_samples_apart(op: Op) -> bool:
    """Whether a RESHAPE or FULLY_CONNECTED gives one row for each sample.

    With a -1 first, it would take a larger image as a larger batch, and raise no error.
    """
    if op.kind not in ("RESHAPE", "FULLY_CONNECTED") or op.is_opaque:
        return False
    before, after = op.input(0).shape or (), op.out.shape or ()
    if len(before) < 2 or len(after) < 2:
        return False
    if is_static(before) and is_static(after):
        return before[0] == after[0]
    row = math.prod(after[1:] if op.kind == "RESHAPE" else (op.input(1).shape or ())[1:])
    return is_static(before[1:]) and math.prod(before[1:]) == row
