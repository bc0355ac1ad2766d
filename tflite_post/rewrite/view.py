"""Typed views of ops. A rule's parameters are views, and so they are its pattern."""

from collections.abc import Collection, Sequence
from typing import ClassVar, TypeVar

from tflite_post.ir import Op, Tensor
from tflite_post.ops.kinds import data_position

V = TypeVar("V", bound="View")


class View:
    """An op of one of `kinds`, with its data input `x` and its result `out`.

    An op can be seen in several ways: ADD is an op that takes an activation, and may be a shift.
    """

    kinds: ClassVar[Collection[str]] = ()

    def __init__(self, op: Op) -> None:
        self.op = op
        self.x = op.input(data_position(op.kind))
        self.out = op.outputs[0]

    def parse(self) -> bool:
        """Fill in further attributes, and say whether the op really is one of these."""
        return True

    @property
    def sources(self) -> Sequence[Tensor]:
        """The inputs that the previous op of a pattern may have written."""
        return (self.x,)

    @classmethod
    def of(cls: type[V], op: Op | None) -> V | None:
        if op is None or op.kind not in cls.kinds or op.is_opaque:
            return None
        view = cls(op)
        return view if view.parse() else None

    @classmethod
    def behind(cls: type[V], tensor: Tensor) -> V | None:
        """The view of the op that writes `tensor`."""
        return cls.of(tensor.producer)
