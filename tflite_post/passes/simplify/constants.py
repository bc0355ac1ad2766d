"""What can be computed before the model runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from tflite_post.analysis.ranges import value_range
from tflite_post.analysis.weights import Weight, unpacks
from tflite_post.ir import Array, DType, Graph, Op, Tensor, is_static
from tflite_post.ops.arithmetic import REARRANGING, rearrange
from tflite_post.ops.kinds import data_position
from tflite_post.ops.operands import ints
from tflite_post.ops.quantization import to_stored
from tflite_post.rewrite import (
    DeclinedError,
    Fidelity,
    Proposal,
    Refusal,
    View,
    constant_value,
    graph_pass,
    known,
    redo,
    require,
    rule,
)
from tflite_post.rewrite.build import can_spell
from tflite_post.runtime import pieces, sandbox
from tflite_post.views import Affine, Select, keeps_shape, uniform

_JOINING = frozenset(("CONCATENATION", "PACK"))
_EMPTY = "a file cannot hold an empty constant"
_MAX_RECIPE_OPS = 16
_BYTES_PER_OP = 256  # no less than dropping an op can save


@graph_pass(Fidelity.EXACT)
def fold_constants(graph: Graph) -> Iterator[Proposal | Refusal]:
    """f(constants)  =>  constant

    Also SHAPE, and arithmetic on sizes, as far as the sizes are known. Nothing is folded that
    would grow the file, and DEQUANTIZE or DENSIFY of a constant stays: it keeps weights small.
    """
    recipes: dict[Tensor, list[Op]] = {}  # the ops that compute each unfolded constant
    for op in list(graph.ops):
        if op.is_opaque or op not in graph.ops:
            continue
        try:
            if proposal := _known_sizes(op) or _folded(op, recipes):
                yield proposal
        except DeclinedError as reason:
            yield Refusal.of(op, reason)
        if op not in graph.ops:  # a DEQUANTIZE may have taken its place
            recipes.update({t: [t.producer] for t in op.outputs if t.producer})


def _folded(op: Op, recipes: dict[Tensor, list[Op]]) -> Proposal | None:
    """The op as constants. Its recipe is noted, so that later ops can fold even if it stays."""
    operands = op.operands
    if not operands or not all(t.data is not None or t in recipes for t in operands):
        return None
    steps = (step for tensor in operands for step in recipes.get(tensor, ()))
    recipe = [*dict.fromkeys(steps), op]
    if len(recipe) < _MAX_RECIPE_OPS:
        recipes.update(dict.fromkeys(op.outputs, recipe))
    if unpacks(op):
        return None
    return _still_packed(op) or _proposal(op, _evaluate(recipe))


def _proposal(op: Op, values: Sequence[Array | None]) -> Proposal:
    constants = {}
    for tensor, given in zip(op.outputs, values, strict=True):
        value = known(given, _EMPTY)
        require(value.size, _EMPTY)
        constants[tensor] = Tensor.constant(value.astype(tensor.dtype.numpy), tensor.quant)
    return Proposal(op, constants, keeps_arithmetic=True)


def _known_sizes(op: Op) -> Proposal | None:
    if any(tensor.entries is None or ints(tensor) is None for tensor in op.outputs):
        return None
    return _proposal(op, [tensor.entries for tensor in op.outputs])


def _moved(op: Op, operands: list[Tensor]) -> list[Array] | None:
    """The outputs of an op that numpy can do, on these constants."""
    if op.kind not in REARRANGING or not all(is_static(t.shape) for t in op.outputs):
        return None
    values = [value for tensor in operands if (value := tensor.value) is not None]
    return rearrange(op, values) if len(values) == len(op.inputs) else None


def _still_packed(op: Op) -> Proposal | None:
    """transpose(dequantize(w))  =>  dequantize(transpose(w))"""
    if op.kind not in REARRANGING - _JOINING or len(op.outputs) > 1:
        return None
    data = op.input(data_position(op.kind))
    weight = Weight.of(data)
    if not (weight and weight.unpacking) or weight.stored.is_per_channel:
        return None
    if op.out.nbytes > data.nbytes:
        return None
    moved = _moved(op, [weight.stored if tensor is data else tensor for tensor in op.operands])
    return Proposal(op, {op.out: weight.with_values(moved[0])}) if moved and moved[0].size else None


def _evaluate(recipe: list[Op]) -> Sequence[Array | None]:
    op = recipe[-1]
    require(all(t.dtype.is_plain for t in op.outputs), "its result is no plain array")
    stored = sum(len(tensor.data or ()) for step in recipe for tensor in step.operands)
    growth = sum(tensor.nbytes for tensor in op.outputs) - stored
    require(growth <= _BYTES_PER_OP * len(recipe), f"the file would grow by about {growth} bytes")
    if moved := _moved(op, op.operands):
        return moved
    require(
        not any(map(_may_overflow, recipe)),
        "runtimes disagree on a float that does not fit the integer type",
    )
    _, excerpt = pieces.excerpt(recipe, op.outputs)
    try:
        return sandbox.call(pieces.evaluate, bytes(excerpt))
    except sandbox.RunError as error:
        raise DeclinedError(f"the interpreter cannot compute it: {error}") from None


def _may_overflow(op: Op) -> bool:
    if op.kind != "CAST" or not (op.input(0).dtype.is_float and op.out.dtype.is_integer):
        return False
    low, high = op.out.dtype.limits
    given = value_range(op.input(0))
    return not low - 1 < given.low <= given.high < high + 1


class ComputedReshape(View):
    kinds = ("RESHAPE",)

    def parse(self) -> bool:
        operand = self.op.optional_input(1)
        return operand is not None and operand.producer is not None


@rule(Fidelity.EXACT)
def fold_shape_operand(reshape: ComputedReshape) -> Tensor:
    """reshape(x, pack(shape(x)[0], 144))  =>  reshape(x, [-1, 144])"""
    shape = reshape.out.shape
    require(can_spell(shape), "several sizes are dynamic", "--batch or --input-shape")
    return redo(reshape.op, {1: shape})


class Multiple(Affine):
    kinds = ("MUL",)


class QuantizedShift(Affine):
    kinds = ("ADD", "SUB")

    def parse(self) -> bool:
        return self.out.is_quantized and super().parse() and not self.scales


@rule(Fidelity.ROUNDING)
def fold_zero_product(product: Multiple) -> Proposal | None:
    """logistic(x) * zeros  =>  zeros, as where an unrolled LSTM gates its first state"""
    out = product.out
    if product.constant.shape != out.shape or product.scale.any():
        return None
    zeros = to_stored(np.zeros(product.scale.shape), out)
    is_exact = not out.dtype.is_float  # a float zero has a sign
    return Proposal(product.op, {out: Tensor.constant(zeros, out.quant)}, is_exact)


@rule(Fidelity.LOSSY)
def remove_quantized_zero_sum(total: QuantizedShift) -> Tensor | None:
    """x + zeros, at the scale of x  =>  x"""
    is_plain = not total.shift.any() and total.activation == "NONE" and not total.widens
    return total.x if is_plain and total.x.encoding == total.out.encoding else None


@rule(Fidelity.EXACT)
def fold_select(select: Select) -> Tensor | None:
    """select(true, a, b)  =>  a"""
    condition, chosen, other = select.op.operands
    choice = uniform(constant_value(condition)) if condition.dtype is DType.BOOL else None
    if choice is None:
        return None
    if not choice:
        chosen, other = other, chosen
    # A caller who resizes one branch of a static file resizes the other alike.
    claims = {branch.declared and branch.declared.claim for branch in (chosen, other)}
    are_alike = len(claims) == 1 and is_static(claims.pop())
    is_whole = (are_alike or keeps_shape(chosen, other)) and keeps_shape(chosen, condition)
    require(is_whole or select.op.kind == "SELECT", "the chosen branch may be broadcast")
    return chosen
