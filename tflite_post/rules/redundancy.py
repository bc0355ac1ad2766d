"""Work that nothing needs, or that is done twice."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_post.ir import Graph
from tflite_post.rewrite import Fidelity, Proposal, graph_pass


@graph_pass(Fidelity.EXACT)
def remove_dead_ops(graph: Graph) -> Iterator[Proposal]:
    """op that nothing reads  =>  nothing

    Stateful, random and unknown ops stay.
    """
    for op in reversed(list(graph.ops)):
        if op in graph.ops and not op.is_opaque and not any(t.readers for t in op.outputs):
            yield Proposal(op, {})
