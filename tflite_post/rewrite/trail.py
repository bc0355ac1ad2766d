"""Looking back through a chain of ops."""

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from tflite_post.ir import Tensor
from tflite_post.rewrite.build import redo
from tflite_post.rewrite.guards import require_unshared
from tflite_post.rewrite.view import View

V = TypeVar("V", bound=View, covariant=True)
MAX_STEPS = 8


class Trail(Generic[V]):
    """`steps`, in running order, lead from `source` to where the search began.

    In a pattern, `Trail[Reshape | Transpose]` matches any run of such ops, the empty one too.
    """

    def __init__(self, source: Tensor, steps: Sequence[V]) -> None:
        self.source, self.steps = source, steps

    @property
    def sources(self) -> Sequence[Tensor]:
        return (self.source,)

    @property
    def is_private(self) -> bool:
        """Whether nothing else reads what the steps give."""
        return all(len(step.out.readers) == 1 for step in self.steps)

    def require_unshared(self) -> None:
        require_unshared(self.source, *(step.out for step in self.steps))

    def replay(self, value: Tensor, retype: bool = True) -> Tensor:
        """The same steps on another value, whose type they take on if `retype`."""
        for step in self.steps:
            inputs = {at: value for at, tensor in enumerate(step.op.inputs) if tensor is step.x}
            value = redo(step.op, inputs, value if retype else None)
        return value


def trails(end: Tensor, *views: type[V]) -> Iterator[Trail[V]]:
    """From the empty trail to the longest whose steps are all seen as one of `views`."""
    steps: list[V] = []
    while True:
        yield Trail(end, steps)
        for view in views:
            if len(steps) < MAX_STEPS and (step := view.of(end.producer)):
                break
        else:
            return
        end, steps = step.x, [step, *steps]
