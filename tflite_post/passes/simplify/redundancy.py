"""Work that nothing needs, or that is done twice."""

from collections.abc import Collection, Iterator

from tflite_post.ir import DType, Graph, Op, Tensor
from tflite_post.rewrite import Fidelity, Proposal, graph_pass


@graph_pass(Fidelity.EXACT)
def remove_dead_ops(graph: Graph) -> Iterator[Proposal]:
    """op that nothing reads  =>  nothing

    Stateful, random and unknown ops stay.
    """
    for op in reversed(list(graph.ops)):
        if op in graph.ops and not op.is_opaque and not any(t.readers for t in op.outputs):
            yield Proposal(op, {})


@graph_pass(Fidelity.EXACT)
def merge_equal_ops(graph: Graph) -> Iterator[Proposal]:
    """f(x), f(x)  =>  f(x)

    Equal constants count as one input. Stateful, random and unknown ops are never merged.
    """
    first: dict[object, Op] = {}
    for op in list(graph.ops):
        if op not in graph.ops or op.is_opaque or op.extras.intermediates:
            continue
        if (earlier := first.setdefault(_computation(op), op)) is not op:
            values = dict(zip(op.outputs, earlier.outputs, strict=True))
            yield Proposal(op, values, keeps_arithmetic=True)


def _computation(op: Op) -> object:
    """Equal for ops that give equal results."""
    operands: Collection[object] = tuple(map(_identity, op.inputs))
    if op.kind in ("ADD", "MUL") and op.out.dtype is DType.FLOAT32:
        operands = frozenset(operands)
    results = tuple(tensor.encoding for tensor in op.outputs)
    return op.kind, op.options, op.extras, operands, results


def _identity(tensor: Tensor | None) -> object:
    if tensor is None or tensor.data is None:
        return tensor
    extras = tensor.extras
    return tensor.data, tensor.encoding, tensor.shape, extras.sparsity, extras.details
