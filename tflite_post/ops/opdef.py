"""The definition of an op, and the registry of all definitions."""

from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Any, NamedTuple, TypeAlias

from tflite_post.ir import Op, Shape

Shapes: TypeAlias = Sequence[Shape]
ShapeRule: TypeAlias = Callable[[Op, Shapes], "Shape | list[Shape] | None"]
"""From the input shapes to the output's, or a list for several. It raises for a malformed op."""


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()
    UNARY = auto()
    BINARY = auto()
    RELU = auto()
    ARITHMETIC = auto()
    COMPARISON = auto()
    REDUCTION = auto()
    POOL = auto()
    LINEAR = auto()  # computes `weights * x + bias`
    CONVOLUTION = auto()
    TRANSPOSED = auto()  # a transposed convolution
    RESHAPE = auto()
    RESIZE = auto()
    ACTIVATED = auto()  # its kernels apply a fused RELU, where some ops only have the field
    COPY = auto()  # does no arithmetic on its data
    RAW = auto()  # works on stored integers, so input and output must share their quantization
    MOVER = auto()  # each element that it writes is a copy from its data; implies COPY and RAW
    PLACE_MATTERS = auto()  # on floats, its vector code and its scalar code round differently
    IMPURE = auto()  # does more than compute its outputs from its inputs
    RANDOM = auto()  # implies IMPURE


class Axes(NamedTuple):
    """Where an op names its axes, which lets it run in another layout."""

    data: slice = slice(1)  # the inputs that take the new layout
    naming: Sequence[int] = ()  # inputs whose values are axes
    along: Sequence[int] = ()  # inputs that have a row for each axis
    needs_last: bool = False  # it works along the last axis, which must stay last


ALL_INPUTS = Axes(slice(None))


class OpDef(NamedTuple):
    """All that we know of one kind of op. `features` explains how a CONDITION is written."""

    traits: Trait = Trait.NONE
    options: str = ""  # its table of options, if that has fields
    data: int = 0  # the input that holds the data; weights are always input 1
    bias: int = 2
    first_optional: int | None = None  # the first input that may be left out
    first_argument: int | None = None  # the first input that it passes to the graphs it calls
    shape: ShapeRule | None = None  # without a rule, the file's shapes are believed
    axes: Axes | None = None
    spatial: str = ""  # the letters by which its options name the spatial axes
    channel_axes: tuple[int, int] = (0, 1)  # of its weights: output channels, then input channels
    versions: str = ""
    """VERSION:CONDITION@RELEASE, with the first release that has each. The first match counts.

    `?` is a condition that we cannot tell, or that the converter never applies or LiteRT cannot
    load. Such a version is never required and never lowered."""
    late: str = ""
    """CONDITION@RELEASE, for forms that earlier releases refuse or get wrong whatever the version.

    Found by running each release from 2.1 to 2.14, so 2.15 is only a lower bound."""
    broken: str = ""  # regressions, as CONDITION@BAD-GOOD: the first bad release and the next good
    micro: str = ""  # conditions, any one enough, under which TFLite Micro agrees with LiteRT


OPS: dict[str, OpDef] = {}
_UNKNOWN = OpDef()


def definition(kind: str) -> OpDef:
    """An op that we do not know has the defaults."""
    return OPS.get(kind, _UNKNOWN)


def define(kinds: str, versions: str = "", traits: Trait = Trait.NONE, **facts: Any) -> None:
    """Register one op, or several that are alike. `facts` are fields of `OpDef`."""
    OPS.update(dict.fromkeys(kinds.split(), OpDef(traits, versions=versions, **facts)))


def family(common: Trait = Trait.NONE, **shared: Any) -> Callable[..., None]:
    """A `define` for ops that share these facts. Each may add traits, and override the rest."""

    def member(kinds: str, versions: str, traits: Trait = Trait.NONE, **facts: Any) -> None:
        define(kinds, versions, common | traits, **(shared | facts))

    return member
