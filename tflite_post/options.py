"""Every option, declared once: as a typed keyword of the API, and as a flag of the same name.

The command reads this module for `--help`, so it imports nothing heavy.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from tflite_post.rewrite import Rule
    from tflite_post.targets import Target
    from tflite_post.validate import Data

Path: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
"""A list, or one string with commas."""
ByName: TypeAlias = Any
"""A dict by name, `"NAME=VALUE,NAME=VALUE"`, a value without a name, or a list of these."""

_ENDS = "inputs and outputs", "A NAME is a tensor's name or its signature key."
_TARGET, _REWRITING, _CHECK = ("where it has to run",), ("rewriting",), ("the check",)
_TYPES = "float32, int8, uint8 or int16, for one {} or all"
_CHOOSE = "choose and order the {}; an inner tensor cuts the model"


def _flag(group: tuple[str, ...], help: str, metavar: str = "", default: object = None) -> Any:
    """Without a `metavar` it is a switch. One of type Names or ByName may be repeated."""
    metadata = {"group": group, "help": help, "metavar": metavar}
    return field(default=default if metavar else False, metadata=metadata)


@dataclass(kw_only=True, repr=False, eq=False)
class CompareOptions:
    data: Data | None = _flag(_CHECK, "a .npz or .npy file of inputs, in place of noise", "SAMPLES")
    rtol: float | None = _flag(_CHECK, "allowed error, as a share of a tensor's peak", "X")
    atol: float | None = _flag(_CHECK, "allowed absolute error, on top of that", "X")
    steps: int | None = _flag(_CHECK, "allowed error of a quantized tensor, in steps", "N")
    interpreter: str = _flag(_CHECK, "litert (the default) or tensorflow", "NAME", "litert")
    timeout: float | None = _flag(_CHECK, "time limit for one run of a model", "SECONDS")
    lossy: bool = _flag(_CHECK, "use the tolerance of lossy rules")
    json: bool = _flag((), "print JSON")


@dataclass(kw_only=True, repr=False, eq=False)
class OptimizeOptions(CompareOptions):
    strip_io: bool = _flag(_ENDS, "take and return the integer types that the model computes in")
    input_type: ByName = _flag(_ENDS, _TYPES.format("input"), "[NAME=]TYPE")
    output_type: ByName = _flag(_ENDS, _TYPES.format("output"), "[NAME=]TYPE")
    strip_lce_dequantize: bool = _flag(_ENDS, "return a Larq model's packed bits")
    batch: int | None = _flag(_ENDS, "make the batch static, and pin the other sizes", "N")
    input_shape: ByName = _flag(_ENDS, "pin a shape; -1 keeps a dynamic size", "[NAME=]1,96,96,3")
    signature: str | None = _flag(_ENDS, "keep this signature alone", "KEY")
    inputs: Names | None = _flag(_ENDS, _CHOOSE.format("inputs"), "A,B")
    outputs: Names | None = _flag(_ENDS, _CHOOSE.format("outputs"), "A,B")
    rename: ByName = _flag(_ENDS, "rename an input or output", "OLD=NEW")
    signature_names: bool = _flag(_ENDS, "name the tensors after their signature keys")
    drop_input_transpose: bool = _flag(_ENDS, "hand a TRANSPOSE at an input to the caller")
    drop_output_transpose: bool = _flag(_ENDS, "hand a TRANSPOSE at an output to the caller")
    drop_preprocessing: bool = _flag(
        _ENDS, "hand over a leading cast, reshape, one-hot, UNIQUE or normalization"
    )

    target: str | Target = _flag(
        _TARGET, "portable (the default: runs wherever it ran), litert or micro", "NAME", "portable"
    )
    runtime: str | None = _flag(_TARGET, "fit this release of TFLite", "X.Y")
    explicit_broadcast: bool = _flag(_TARGET, "for accelerators that cannot broadcast")
    min_arena: bool = _flag(_TARGET, "need as little RAM on TFLite Micro as we can")
    max_arena: int | str | None = _flag(_TARGET, "fit this much RAM, such as 256k", "BYTES")
    arena_margin: int | str = _flag(_TARGET, "keep this much of --max-arena free", "BYTES", 0)
    max_extra_macs: float | None = _flag(_TARGET, "extra arithmetic to spend on RAM", "PERCENT")

    lossy: bool = _flag(_REWRITING, "allow rules that round quantized or float16 values anew")
    only: Names | None = _flag(_REWRITING, "use only these optional rules or families", "RULE")
    skip: Names | None = _flag(_REWRITING, "leave out these rules, families or passes", "RULE")
    explain: bool = _flag(_REWRITING, "say why each declined rewrite did not happen")
    strip_names: bool = _flag(_REWRITING, "drop inner tensor names and debug data")
    rules: Sequence[Rule] = ()

    no_validate: bool = _flag(_CHECK, "write the result without checking it")
    validate: bool = True
    html: Path | None = _flag((), "also write the report as a page", "FILE")

    def __post_init__(self) -> None:
        self.validate &= not self.no_validate


@dataclass(kw_only=True, repr=False, eq=False)
class InspectOptions:
    tensors: bool = _flag((), "list the tensors, to find a place to cut")
    runtime: str | None = _flag((), "also list what this release of TFLite would reject", "X.Y")
    json: bool = _flag((), "print JSON")
    html: Path | None = _flag((), "also write the report as a page", "FILE")


@dataclass(kw_only=True, repr=False, eq=False)
class ExportOptions:
    name: str | None = _flag((), "of the array; by default g_ and OUT's name", "SYMBOL")
