"""Leading casts, reshapes, one-hots, UNIQUEs and constant arithmetic."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tflite_post.ir import Array, Op, Tensor, only_reader
from tflite_post.ir.ports import Port
from tflite_post.passes.interface.descriptions import Descriptions
from tflite_post.passes.interface.dropping.transposes import Transposition
from tflite_post.passes.interface.static_shapes import redeclare
from tflite_post.rewrite import constant_value
from tflite_post.views import Affine, ReshapeOrNoop

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


class Step(NamedTuple):
    op: Op
    x: Tensor
    out: Tensor
    words: str  # none for a conversion, which leaves the real numbers as they are
    perm: tuple[int, ...] = ()  # of a transposition


def drop_steps(port: Port, steps: list[Step], descriptions: Descriptions) -> list[str]:
    """Returns what the caller must now do."""
    recipe = list(_recipe(steps))
    perms = [step.perm for step in steps if step.perm]
    descriptions.hand_over(port.tensor, _normalization(steps), perms)
    _remove(port, steps)
    return recipe


def leading_steps(port: Port, transposes: bool) -> list[Step]:
    if port.is_called:
        return []
    steps, end = [], port.tensor
    while (step := _step_after(end, transposes)) and port.graph not in step.out.readers:
        steps.append(step)
        end = step.out
    # A last conversion is for --input-type to decide, so a TRANSPOSE behind it goes by itself.
    while steps and (steps[-1].perm or not steps[-1].words):
        steps.pop()
    return steps


def _step_after(x: Tensor, transposes: bool) -> Step | None:
    op = only_reader(x)
    if op is None or op.is_opaque:
        return None
    if any(tensor is not x and constant_value(tensor) is None for tensor in op.operands):
        return None
    if transposes and (found := Transposition.of(op)):
        return Step(op, x, op.out, f"transpose by {list(found.order)}", found.order)
    used = [tensor for tensor in op.outputs if tensor.readers]
    words = _in_words(op, x, used[0]) if len(used) == 1 else None
    return None if words is None else Step(op, x, used[0], words)


def _in_words(op: Op, x: Tensor, out: Tensor) -> str | None:
    """None for an op that is no preprocessing."""
    if op.kind in _CONVERSIONS:
        return None if x.is_per_channel else ""
    if op.kind == "CAST":
        return f"cast to {out.dtype.label}"
    if op.kind == "UNIQUE" and out is op.out:
        return "keep each value's first occurrence"
    if op.kind == "UNIQUE":
        return "number the distinct values from 0, in order of first occurrence"
    if op.kind == "ONE_HOT" and op.input(0) is x:
        depth, on, off = (_numbers(constant_value(tensor)) for tensor in op.operands[1:])
        axis = op.options["axis"]
        return f"one-hot encode to depth {depth} along axis {axis}, with {on} and {off}"
    if reshape := ReshapeOrNoop.of(op):
        return f"reshape to {list(reshape.after)}"
    affine = Affine.of(op)
    if not affine or affine.activation != "NONE" or affine.widens:
        return None
    product, shift = f"multiply by {_numbers(affine.scale)}", f"add {_numbers(affine.shift)}"
    if not affine.scales:
        return shift
    return f"{product}; then {shift}" if affine.shift.any() else product


def _recipe(steps: list[Step]) -> Iterator[str]:
    """Arithmetic is told in real numbers, while a cast takes the stored ones."""
    is_stored = True  # whether the caller has the numbers as the model had them
    for step in steps:
        wants_reals = step.op.kind in _CONVERSIONS or bool(Affine.of(step.op))
        if not (step.perm or ReshapeOrNoop.of(step.op)):
            if step.x.is_quantized and wants_reals == is_stored:
                yield _conversion("dequantize" if wants_reals else "quantize", step.x)
            is_stored = not wants_reals
        if step.words:
            yield step.words
    if steps[-1].out.is_quantized and not is_stored:
        # No numbers, since --input-type may yet change them.
        yield "quantize, if the input has a scale and zero point"


def _conversion(verb: str, tensor: Tensor) -> str:
    assert tensor.quant is not None
    scale, zero_point = _numbers(tensor.quant.scales), _numbers(tensor.quant.zero_points)
    return f"{verb} with scale {scale} and zero point {zero_point}"


def _numbers(value: Array | None) -> str:
    """In full, since the caller has nowhere else to find them."""
    array = np.asarray(value)
    listed = ", ".join(map(_number, array.ravel().tolist()))
    if array.size == 1:
        return listed
    if array.shape[-1] == array.size:
        return f"[{listed}]"
    return f"[{listed}] (shaped {list(array.shape)})"


def _number(value: float) -> str:
    return str(int(value)) if float(value).is_integer() else str(np.float32(value))


def _normalization(steps: list[Step]) -> list[Affine] | None:
    """The arithmetic, if metadata can tell all that the steps do by a mean and a deviation."""
    others = (s.op for s in steps if s.words and not s.perm and s.op.kind != "CAST")
    affines = []
    for affine in map(Affine.of, others):
        if not affine or not affine.scale.all():
            return None
        if any(part.size not in (1, *part.shape) for part in (affine.scale, affine.shift)):
            return None  # it varies along several axes
        affines.append(affine)
    return affines


def _remove(port: Port, steps: list[Step]) -> None:
    """The input stays the same object, so that its name, place and keys stay."""
    edge, end = port.tensor, steps[-1].out
    for step in steps:
        port.graph.remove(step.op)
    edge.dtype, edge.quant, edge.extras = end.dtype, end.quant, end.extras
    edge.shape, edge.origin = end.shape, end.origin
    # Any `perm`, even the identity, marks an input as changed though its type and shape stay.
    edge.perm = () if end.shape is None else tuple(range(end.rank))
    edge.declared = end.declared
    redeclare(edge)
    port.graph.redirect(end, edge)
