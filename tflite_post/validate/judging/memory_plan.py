"""Checks a memory plan, which TFLite Micro does not. It shares no reasoning with the planner.

It follows the ops, and notes which run of bytes each one changes. No byte may change under a
tensor that is still to be read.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Graph, Op, Tensor
from tflite_post.ops.kinds import ELEMENTWISE
from tflite_post.ops.operands import ints
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Kernels, has_micro
from tflite_post.validate.inputs.trials import STYLES, Noise
from tflite_post.validate.running.runner import Entry
from tflite_post.validate.verdict import Check


def check_plan(result: Entry, outcome: Check) -> None:
    if result.model.get_metadata(MEMORY_PLAN) is None:
        return
    if faults := list(plan_faults(result.graph)):
        outcome.faults += faults
        return
    outcome.checked.append("The memory plan puts no tensor over one that is still needed.")
    if outcome.faults or not has_micro():
        return
    with suppress(RunError):
        if _changes_outputs(result):
            outcome.faults.append("The memory plan changes the outputs on TFLite Micro.")
        else:
            outcome.checked.append("On TFLite Micro, the outputs are the same without the plan.")


def _changes_outputs(planned: Entry) -> bool:
    noise = Noise(0, STYLES[0])
    inputs = [noise.value(tensor.like(tensor.stored_shape)) for tensor in planned.graph.inputs]
    results = []
    for entry in (planned, planned.without_plan()):
        whole, graph = entry.start(Kernels.MICRO), entry.graph
        whole.run({t: v for t, v in zip(graph.inputs, inputs, strict=True) if v is not None})
        results.append([np.asarray(whole.get(tensor)).tobytes() for tensor in graph.outputs])
    return results[0] != results[1]


def plan_faults(graph: Graph) -> Iterator[str]:
    last_read = {tensor: rank for op, rank in graph.ops.items() for tensor in op.operands}
    last_read |= dict.fromkeys(graph.outputs, len(graph.ops))
    live: list[Tensor] = []
    for tensor in filter(_is_planned, graph.inputs):
        yield from (_clash(tensor, other) for other in live if _meets(_span(tensor), _span(other)))
        live.append(tensor)
    for op, rank in graph.ops.items():
        live = [tensor for tensor in live if last_read.get(tensor, -1) >= rank]
        for out in filter(_is_planned, op.outputs):
            for changed in _changed(op, out):
                for other in (tensor for tensor in live if _meets(changed, _span(tensor))):
                    if not (last_read.get(other) == rank and _is_elementwise_over(op, other)):
                        yield _clash(out, other)
            live.append(out)


def _is_planned(tensor: Tensor) -> bool:
    return tensor.arena_offset >= 0 and not (tensor.is_constant or tensor.is_variable)


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.stored_shape) * tensor.dtype.bits // 8


def _span(tensor: Tensor) -> range:
    return range(tensor.arena_offset, tensor.arena_offset + _size(tensor))


def _meets(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def _clash(new: Tensor, old: Tensor) -> str:
    return f"The memory plan puts '{new.name}' over '{old.name}', which is still needed."


def _is_elementwise_over(op: Op, tensor: Tensor) -> bool:
    is_alike = tensor.stored_shape == op.out.stored_shape and _span(tensor) == _span(op.out)
    return op.kind in ELEMENTWISE and is_alike


def _changed(op: Op, out: Tensor) -> Iterator[range]:
    """What it writes of `out`, less the bytes that it copies onto themselves."""
    span, x = _span(out), op.optional_input(0)
    if op.kind == "CONCATENATION" and set(out.stored_shape[: op.options["axis"]]) <= {1}:
        at = span.start
        for part in op.operands:
            if part.arena_offset != at or part.encoding != out.encoding or not _is_planned(part):
                yield range(at, at + _size(part))
            at += _size(part)
    elif x is None or not _is_planned(x) or x.arena_offset + _run_start(op, x, out) != span.start:
        yield span


def _run_start(op: Op, x: Tensor, out: Tensor) -> float:
    """Where in `x` the result lies, if it is one unbroken run of its bytes."""
    if op.kind == "RESHAPE":
        return 0
    begins = ints(op.input(1)) if op.kind == "SLICE" else None
    if begins is None:
        return math.nan
    ends = [begin + size - 1 for begin, size in zip(begins, out.stored_shape, strict=True)]
    first, last = (int(np.ravel_multi_index(index, x.stored_shape)) for index in (begins, ends))
    is_unbroken = last - first + 1 == math.prod(out.stored_shape)
    return first * x.dtype.bits // 8 if is_unbroken else math.nan
