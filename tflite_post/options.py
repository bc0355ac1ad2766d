"""The options, as keyword arguments. Each is a flag of the command under the same name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tflite_post.edits.io_types import IO_TYPES, TypeRequest
from tflite_post.edits.ports import Side
from tflite_post.errors import UsageError, suggest
from tflite_post.ir import DType
from tflite_post.rewrite import Rule
from tflite_post.rules import RULES
from tflite_post.validate import Data, Limits

Names: TypeAlias = str | Sequence[str]
"""A list, or one string with commas."""

Types: TypeAlias = Any
"""`"int8"`, `"NAME=int8"`, a list of such, a dict by name, or a numpy or TensorFlow type."""


@dataclass(kw_only=True, repr=False, eq=False)
class CheckOptions:
    """Those of `compare`, which `optimize` takes too."""

    data: Data | None = None
    lossy: bool = False
    rtol: float | None = None
    atol: float | None = None
    steps: int | None = None
    interpreter: str = "litert"
    timeout: float | None = None
    json: bool = False

    def __post_init__(self) -> None:
        one_of("--interpreter", self.interpreter, ("litert", "tensorflow"))
        for name in ("rtol", "atol", "steps", "timeout"):
            if not 0 <= (getattr(self, name) or 0) < 1e6:
                raise UsageError(f"--{name} must be at least 0, and under a million.")

    @property
    def limits(self) -> Limits:
        return Limits(self.rtol, self.atol, self.steps)


@dataclass(kw_only=True, repr=False, eq=False)
class Options(CheckOptions):
    """Those of `optimize`."""

    strip_io: bool = False
    input_type: Types = None
    output_type: Types = None
    strip_lce_dequantize: bool = False
    strip_names: bool = False
    target: str = "portable"
    only: Names = ()
    skip: Names = ()
    rules: Sequence[Rule] = ()
    explain: bool = False
    validate: bool = True
    no_validate: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("--target", self.target, ("portable", "litert", "micro"))
        self.validate &= not self.no_validate
        self.catalogue = (*self.rules, *RULES)
        chosen = self._rule_names(self.only) or {rule.name for rule in self.catalogue}
        self.disabled = {rule.name for rule in self.catalogue} - chosen | self._rule_names(
            self.skip
        )
        self.types: dict[Side, TypeRequest] = {
            "input": _type_request("--input-type", self.input_type),
            "output": _type_request("--output-type", self.output_type),
        }

    def _rule_names(self, given: Names) -> set[str]:
        """A family's name stands for all its rules."""
        found = set()
        for name in names(given):
            fitting = {
                r.name for r in self.catalogue if name.replace("-", "_") in (r.name, r.family)
            }
            if not fitting:
                raise UsageError(
                    f"there is no rule '{name}'. {suggest(name, (r.name for r in self.catalogue))}"
                )
            found |= fitting
        return found


def one_of(flag: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise UsageError(f"{flag} takes {', '.join(choices[:-1])} or {choices[-1]}, not '{given}'.")
    return given


def names(given: Names | None) -> list[str]:
    items = [given] if isinstance(given, str) else given or ()
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


def pairs(given: object) -> Iterable[tuple[str, Any]]:
    """From a dict, or from one or more `NAME=VALUE` or bare values, whose name is empty."""
    if isinstance(given, Mapping):
        return given.items()
    items = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [item.rpartition("=")[::2] if isinstance(item, str) else ("", item) for item in items]


def _type_request(flag: str, given: Types) -> TypeRequest:
    types: dict[str, DType] = {}
    for name, kind in pairs(given):
        label = str(getattr(kind, "name", None) or getattr(kind, "__name__", kind)).lower()
        dtype = DType[one_of(flag, label, [known.label for known in IO_TYPES]).upper()]
        if types.setdefault(name, dtype) is not dtype:
            raise UsageError(f"{flag} gives two types for {repr(name) if name else 'all tensors'}.")
    return TypeRequest(types.pop("", None), types)
