"""Runs some ops of a graph on their own, and goes on around those that cannot be run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import groupby
from typing import Any

import numpy as np

from tflite_post.format import ModelBytes, read, write
from tflite_post.ir import Array, Graph, Model, Op, Tensor
from tflite_post.ops.effects import is_pure
from tflite_post.runtime import flex_kernels, larq_kernels
from tflite_post.runtime.sandbox import Cause, RunError
from tflite_post.runtime.session import Engine, Kernels

Values = Callable[[Tensor], "Array | None"]
_KERNELS: dict[str, Callable[..., Any]] = {**flex_kernels.KERNELS, **larq_kernels.KERNELS}


def has_stand_in_kernel(op: Op) -> bool:
    return op.kind in _KERNELS


def excerpt(ops: Sequence[Op], outputs: Sequence[Tensor] = ()) -> tuple[Graph, ModelBytes]:
    """A model of these ops alone. It takes what none writes, and by default returns the rest."""
    written = dict.fromkeys(tensor for op in ops for tensor in op.outputs)
    needed = dict.fromkeys(tensor for op in ops for tensor in op.operands if tensor not in written)
    graph = Graph.borrowing([t for t in needed if not t.is_constant], ops, outputs or list(written))
    model = Model([graph])
    model.weights_outside = sum(len(tensor.data or ()) for tensor in needed) > 1 << 30
    return graph, write(model)


def evaluate(file: bytes) -> list[Array | None]:
    """The outputs of a model without inputs."""
    session = Engine().open(file, Kernels.BUILTIN)
    session.run({})
    return [session.read(tensor.origin or 0) for tensor in read(file).graphs[0].outputs]


class Pieces:
    """`values` gains the result of each op that runs, and `failures` the reason for the rest."""

    def __init__(
        self, engine: Engine, values: dict[Tensor, Array], stand_in: Values = lambda _: None
    ) -> None:
        self.engine, self.values = engine, values
        self.stand_in = stand_in  # for a result that cannot be had
        self.failures: dict[Op, RunError] = {}

    def run(self, ops: Iterable[Op]) -> Pieces:
        for is_builtin, group in groupby(ops, lambda op: is_pure(op) and not op.is_custom):
            if is_builtin:
                self._run_builtins(list(group))
            else:
                for op in group:
                    self._run_other(op)
        return self

    def _run_other(self, op: Op) -> None:
        if not has_stand_in_kernel(op):
            return self._fail(op, RunError(f"{op.label} cannot be run on its own", Cause.NO_KERNEL))
        found = [self.values.get(tensor, tensor.value) for tensor in op.operands]
        if any(value is None for value in found):
            return self._fail(op, RunError(cause=Cause.NO_INPUT))
        try:
            result = _KERNELS[op.kind](op, *found)
            for out, value in zip(op.outputs, result if op.outputs[1:] else [result], strict=True):
                dtype = out.dtype.numpy if out.dtype.is_plain else None
                self.values[out] = np.asarray(value, dtype)
        except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
            self._fail(op, RunError.of(error, Cause.REFUSED))

    def _fail(self, op: Op, error: RunError) -> None:
        self.failures[op] = copy(error)  # without the traceback, which holds an interpreter
        for tensor in op.outputs:
            if (value := self.stand_in(tensor)) is not None:
                self.values[tensor] = value

    def _run_builtins(self, ops: list[Op]) -> None:
        """Split around an op that fails, or in half where the error does not name one."""
        pending = [ops]
        while pending:
            ops = self._with_inputs(pending.pop())
            try:
                if ops:
                    self._invoke(ops)
            except RunError as error:
                if len(ops) == 1:
                    self._fail(ops[0], error)
                    continue
                at = len(ops) // 2 if error.op is None else min(error.op, len(ops) - 1)
                pending += [ops[at + 1 :], ops[at : at + 1], ops[:at]]

    def _with_inputs(self, ops: list[Op]) -> list[Op]:
        runnable, coming = [], set[Tensor]()
        for op in ops:
            if all(t.is_constant or t in self.values or t in coming for t in op.operands):
                runnable.append(op)
                coming.update(op.outputs)
            else:
                self._fail(op, RunError(cause=Cause.NO_INPUT))
        return runnable

    def _invoke(self, ops: list[Op]) -> None:
        graph, model_bytes = excerpt(ops)
        numbers = {tensor: number for number, tensor in enumerate(graph.tensors())}
        with model_bytes.shared() as file:
            session = self.engine.open(file, Kernels.BUILTIN)
            session.run({numbers[tensor]: self.values[tensor] for tensor in graph.inputs})
        for tensor in graph.outputs:
            if (value := session.read(numbers[tensor])) is not None:
                self.values[tensor] = value
