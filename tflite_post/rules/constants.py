"""What can be computed before the model runs."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_post.analysis.arithmetic import REARRANGING, rearrange
from tflite_post.analysis.kinds import data_position
from tflite_post.analysis.operands import ints
from tflite_post.analysis.ranges import value_range
from tflite_post.ir import Array, DType, Graph, Op, Tensor, is_static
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
from tflite_post.views import keeps_shape, uniform

_UNPACKING = ("DEQUANTIZE", "DENSIFY")
_LONGEST_RECIPE = 16
_BYTES_PER_OP = 256  # no less than dropping an op can save


@graph_pass(Fidelity.EXACT)
def fold_constants(graph: Graph) -> Iterator[Proposal | Refusal]:
    """f(constants)  =>  constant

    Also SHAPE, and arithmetic on sizes, as far as the sizes are known. Nothing is folded that
    would grow the file, and DEQUANTIZE or DENSIFY of a constant stays: it keeps weights small.
    """
    recipes: dict[Tensor, list[Op]] = {}  # of what is constant, yet still computed
    for op in list(graph.ops):
        if op.is_opaque or op not in graph.ops:
            continue
        try:
            if op.out.entries is not None and (sizes := _known_sizes(op)):
                yield _proposal(op, sizes)
            elif all(t is None or t.data is not None or t in recipes for t in op.inputs):
                recipe = [*dict.fromkeys(s for t in op.operands for s in recipes.get(t, ())), op]
                if len(recipe) < _LONGEST_RECIPE:
                    recipes.update(dict.fromkeys(op.outputs, recipe))
                if op.kind not in _UNPACKING and not op.is_custom:
                    yield _still_packed(op) or _proposal(op, _evaluate(recipe))
                    for tensor in op.outputs if op not in graph.ops else ():
                        recipes[tensor] = [tensor.producer] if tensor.producer else []
        except DeclinedError as reason:
            yield Refusal(op, str(reason))


def _proposal(op: Op, values: list[Array]) -> Proposal:
    require(all(value.size for value in values), "a file cannot hold an empty constant")
    pairs = zip(op.outputs, values, strict=True)
    return Proposal(op, {t: Tensor.constant(v.astype(t.dtype.numpy), t.quant) for t, v in pairs})


def _known_sizes(op: Op) -> list[Array] | None:
    known_all = [t.entries for t in op.outputs if t.entries is not None and ints(t) is not None]
    return known_all if len(known_all) == len(op.outputs) else None


def _moved(op: Op, operands: list[Tensor]) -> list[Array] | None:
    """The outputs of an op that numpy can do, on these constants."""
    values = [value for tensor in operands if (value := tensor.value) is not None]
    is_raw = op.kind != "CONCATENATION" or all(t.encoding == op.out.encoding for t in operands)
    if op.kind not in REARRANGING or len(values) < len(op.inputs) or not is_raw:
        return None
    return rearrange(op, values) if all(is_static(t.shape) for t in op.outputs) else None


def _still_packed(op: Op) -> Proposal | None:
    """transpose(dequantize(w))  =>  dequantize(transpose(w))"""
    position = data_position(op.kind)
    unpacking = op.input(position).producer
    if unpacking is None or unpacking.kind != "DEQUANTIZE" or len(op.outputs) > 1:
        return None
    packed = unpacking.input(0)
    if (packed.quant and packed.quant.per_channel) or op.out.nbytes > unpacking.out.nbytes:
        return None
    moved = _moved(op, [packed if at == position else t for at, t in enumerate(op.operands)])
    if not moved or not moved[0].size or op.kind in ("CONCATENATION", "PACK"):
        return None
    return Proposal(op, {op.out: redo(unpacking, {0: Tensor.constant(moved[0], packed.quant)})})


def _evaluate(recipe: list[Op]) -> list[Array]:
    op = recipe[-1]
    require(all(t.dtype.is_plain for t in op.outputs), "its result is no plain array")
    stored = sum(len(tensor.data or ()) for step in recipe for tensor in step.operands)
    growth = sum(tensor.nbytes for tensor in op.outputs) - stored
    require(growth <= _BYTES_PER_OP * len(recipe), f"the file would grow by about {growth} bytes")
    if moved := _moved(op, op.operands):
        return moved
    for cast in (step for step in recipe if step.kind == "CAST" and step.out.dtype.is_integer):
        low, high = cast.out.dtype.limits
        given = value_range(cast.input(0))
        is_defined = (
            not cast.input(0).dtype.is_float or low - 1 < given.low <= given.high < high + 1
        )
        require(is_defined, "runtimes disagree on a float that does not fit the integer type")
    try:
        values = sandbox.call(pieces.evaluate, bytes(pieces.excerpt(recipe, op.outputs)[1]))
    except sandbox.RunError as error:
        raise DeclinedError(f"the interpreter cannot compute it: {error}") from None
    return [known(value, "a file cannot hold an empty constant") for value in values]


class ComputedReshape(View):
    kinds = ("RESHAPE",)

    def parse(self) -> bool:
        operand = self.op.optional_input(1)
        return operand is not None and operand.producer is not None


@rule(Fidelity.EXACT)
def fold_shape_operand(reshape: ComputedReshape) -> Tensor:
    """reshape(x, pack(shape(x)[0], 144))  =>  reshape(x, [-1, 144])"""
    require(
        can_spell(reshape.out.shape),
        "several sizes are dynamic; --batch or --input-shape can pin them",
    )
    return redo(reshape.op, {1: reshape.out.shape})


class Select(View):
    kinds = ("SELECT", "SELECT_V2")


@rule(Fidelity.EXACT)
def fold_select(select: Select) -> Tensor | None:
    """select(true, a, b)  =>  a"""
    condition, chosen, other = select.op.operands
    choice = uniform(constant_value(condition)) if condition.dtype is DType.BOOL else None
    if choice is None:
        return None
    if not choice:
        chosen, other = other, chosen
    is_whole = select.op.kind == "SELECT" or (
        keeps_shape(chosen, other) and keeps_shape(chosen, condition)
    )
    require(is_whole, "the chosen branch may be broadcast")
    return chosen
