"""Casts. One goes only if its type holds exactly every value that can reach it."""

from tflite_post.analysis.ranges import holds_exactly, value_range
from tflite_post.ir import DType, Tensor
from tflite_post.ops.activations import type_range
from tflite_post.rewrite import Fidelity, View, redo, require, rule


class Cast(View):
    kinds = ("CAST",)

    @property
    def is_lossless(self) -> bool:
        return holds_exactly(self.out.dtype, self.x.dtype, value_range(self.x))


class Gather(View):
    kinds = ("GATHER", "GATHER_ND")

    @property
    def sources(self) -> tuple[Tensor]:
        return (self.op.input(1),)


@rule(Fidelity.EXACT)
def remove_needless_cast(cast: Cast) -> Tensor | None:
    """cast to the same type  =>  nothing"""
    return cast.x if cast.x.dtype is cast.out.dtype else None


@rule(Fidelity.EXACT)
def merge_casts(first: Cast, second: Cast) -> Tensor:
    """clip(0, 255) -> cast(uint8) -> cast(int32)  =>  clip(0, 255)"""
    x, start, middle, end = first.x, first.x.dtype, first.out.dtype, second.out.dtype
    are_integers = all(t.is_integer and t.is_plain for t in (start, middle, end))
    only_wraps = are_integers and end.bits <= middle.bits
    is_harmless = only_wraps or first.is_lossless
    require(is_harmless, f"{middle.label} does not hold every value that reaches it")
    if middle.is_float and not start.is_float and end.is_integer:
        fits = value_range(x).within(type_range(second.out))
        require(fits, "a float that is out of range saturates, where an integer wraps")
    if start is end:
        return x
    require(start.is_plain and end.is_plain, "not every runtime casts between these types")
    if not second.op.options.table:
        return redo(second.op, {0: x})
    return redo(second.op, {0: x}, in_data_type=start.value)


@rule(Fidelity.EXACT)
def remove_index_cast(cast: Cast, gather: Gather) -> Tensor | None:
    """gather(x, cast(indexes))  =>  gather(x, indexes)"""
    if cast.x.dtype not in (DType.INT32, DType.INT64):
        return None
    require(cast.is_lossless, "the cast could wrap an index into range")
    return redo(gather.op, {1: cast.x})
