"""The order of the tensors in a file, which decides how large TFLite Micro's arena is.

The runtime places the largest tensor first, and of equals the last in the file. So removing one
RELU can scatter a row of equal tensors, and cost a third more memory.
"""

from collections.abc import Callable

from tflite_post.ir import Model, Tensor
from tflite_post.passes.memory.candidates import estimate
from tflite_post.passes.memory.lifetimes import Life, lifetimes

_ORDERS: tuple[Callable[[Life], int], ...] = (
    lambda life: life.last,
    lambda life: -life.first,
    lambda life: life.last - life.first,
    lambda life: life.first,
    lambda life: -life.last,
)
"""In the first two orders, tensors of one size take no more room than is live at once."""


def renumber(model: Model, goal: int) -> int:
    """Take the first order whose arena meets `goal`, or else the best. Returns that arena."""
    graph = model.graphs[0]
    lives = lifetimes(graph, list(graph.ops))
    tensors = [owner for owner in lives if isinstance(owner, Tensor)]

    def adopt(order: Callable[[Life], int] | None) -> None:
        ranked = sorted(tensors, key=lambda t: order(lives[t])) if order else tensors
        for position, tensor in enumerate(ranked):
            tensor.position = position if order else None

    arenas = {}
    for order in (None, *_ORDERS):
        adopt(order)
        arenas[order] = estimate(model)
        if arenas[order] <= goal:
            return arenas[order]
    adopt(best := min(arenas, key=arenas.__getitem__))
    return arenas[best]
