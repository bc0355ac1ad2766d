"""A fault of LiteRT's memory planner that a result must not run into.

The planner lets a reshape share its input's memory, and lets arithmetic overwrite an input that
has no other reader. Along a chain of such ops it counts only the readers of the first and the
last tensor. So it can overwrite one in the middle, which a later op still reads.
"""

from collections.abc import Iterator
from functools import cache

from tflite_post.ir import Graph, Op, Tensor
from tflite_post.ops import kinds

_VIEWING = kinds.RESHAPES | {"BITCAST"}
_OVERWRITING = {**dict.fromkeys(kinds.ARITHMETIC, 2), "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}


def overwrites(graph: Graph) -> Iterator[list[Op]]:
    """For each such fault, the ops from the start of the chain to the late reader."""
    if not any(
        op.kind in _VIEWING and len(op.operands[0].readers) > 1 for op in graph.ops if op.operands
    ):
        return
    ranks = {op: rank for rank, op in enumerate(graph.ops)}

    @cache
    def last_reader(x: Tensor) -> Op:
        return max((op for op in x.readers if isinstance(op, Op)), key=ranks.__getitem__)

    # For each tensor that shares memory: the owner, and who last reads the present contents.
    shared: dict[Tensor, tuple[Tensor, Op]] = {}
    for op in graph.ops:
        if (x := _shared_input(graph, op)) is None:
            continue
        owner, last = shared.get(x) or (x, op)
        if op.kind in _VIEWING:
            shared[op.out] = owner, max(last, last_reader(x), key=ranks.__getitem__)
        elif _is_read_once(owner):
            shared[op.out] = owner, op
            if ranks[last] > ranks[op]:
                yield [op, last, *filter(None, [owner.producer])]


def _shared_input(graph: Graph, op: Op) -> Tensor | None:
    count = 1 if op.kind in _VIEWING else _OVERWRITING.get(op.kind, 0)
    if not count or not op.outputs or graph in op.out.readers:
        return None
    for x in op.inputs[:count]:
        if (
            x
            and x.producer
            and (op.kind in _VIEWING or (_is_read_once(x) and x.nbytes == op.out.nbytes))
        ):
            return x
    return None


def _is_read_once(tensor: Tensor) -> bool:
    return len(tensor.readers) == 1 and all(len(uses) < 2 for uses in tensor.readers.values())
