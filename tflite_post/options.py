"""The options, as keyword arguments. Each is a flag of the command under the same name."""

from __future__ import annotations

import math
import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from numbers import Number
from types import UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from tflite_post.errors import UsageError, suggest
from tflite_post.ir import DType, Shape
from tflite_post.ir.ports import Side
from tflite_post.ops.versions import Runtime, parse_runtime
from tflite_post.passes.interface.io_types import IO_TYPES, TypeRequest
from tflite_post.passes.memory.budget import Budget
from tflite_post.passes.simplify import RULES
from tflite_post.rewrite.rule import GraphPass, Rule
from tflite_post.validate import Data, Limits

T = TypeVar("T", bound="CheckOptions")
V = TypeVar("V")
Path: TypeAlias = str | os.PathLike[str]

Names: TypeAlias = str | Iterable[str]
"""A list, or one string with commas."""

ByName: TypeAlias = Any
"""A dict by name, `"NAME=VALUE,NAME=VALUE"`, a value without a name, or a list of these."""

_MAX_ELEMENTS = 1 << 31
_USUAL_EXTRA_MACS, _MAX_EXTRA_MACS = 25, 1000
_TYPE_NAMES = {
    "bool": "True or False",
    "int": "an integer",
    "float": "a number",
    "str": "text",
    "PathLike": "a path",
    "Iterable": "a list",
    "Sequence": "a list",
    "Mapping": "a dict",
    "_ArrayLike": "an array",
    "NoneType": "",
}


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

    @classmethod
    def parse(cls: type[T], keywords: Mapping[str, Any]) -> T:
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - known:
            raise UsageError(f"there is no option '{name}'. {suggest(name, known)}")
        return cls(**type_checked(cls, **keywords))

    def __post_init__(self) -> None:
        _one_of("--interpreter", self.interpreter, ("litert", "tensorflow"))
        for name in ("rtol", "atol", "steps", "timeout"):
            if not 0 <= (getattr(self, name) or 0) < 1e6:
                raise UsageError(f"--{name} must be at least 0, and under a million.")
        self.limits = Limits(self.rtol, self.atol, self.steps)


@dataclass(kw_only=True, repr=False, eq=False)
class Options(CheckOptions):
    """Those of `optimize`."""

    strip_io: bool = False
    input_type: ByName = None
    output_type: ByName = None
    strip_lce_dequantize: bool = False
    batch: int | None = None
    input_shape: ByName = None
    signature: str | None = None
    inputs: Names | None = None
    outputs: Names | None = None
    rename: ByName = None
    signature_names: bool = False
    drop_input_transpose: bool = False
    drop_output_transpose: bool = False
    drop_preprocessing: bool = False
    strip_names: bool = False
    target: str = "portable"
    runtime: str | None = None
    explicit_broadcast: bool = False
    min_arena: bool = False
    max_arena: int | str | None = None
    arena_margin: int | str = 0
    max_extra_macs: float | None = None
    only: Names | None = None
    skip: Names | None = None
    rules: Sequence[Rule] = ()
    explain: bool = False
    validate: bool = True
    no_validate: bool = False
    html: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _one_of("--target", self.target, ("portable", "litert", "micro"))
        if self.batch is not None:
            (self.batch,) = _shape("--batch", [self.batch])
        self.validate &= not self.no_validate
        self.runtime_release = runtime_release(self.runtime)
        self.types: dict[Side, TypeRequest] = {
            "input": _type_request("--input-type", self.input_type),
            "output": _type_request("--output-type", self.output_type),
        }
        self.input_shapes = _by_name(
            "--input-shape", self.input_shape, lambda sizes: _shape("--input-shape", sizes, {-1})
        )
        self.input_names = _names("--inputs", self.inputs)
        self.output_names = _names("--outputs", self.outputs)
        self.new_names = _by_name("--rename", self.rename, lambda new: new)
        if not all(old and new and isinstance(new, str) for old, new in self.new_names.items()):
            raise UsageError("--rename takes OLD=NEW.")
        self.budget = self._budget()
        # A user's rules get the first look at an op, and a user's passes come after ours.
        passes = [rule for rule in self.rules if isinstance(rule, GraphPass)]
        self.catalogue = (*(rule for rule in self.rules if rule not in passes), *RULES, *passes)
        every = {rule.name for rule in self.catalogue}
        only, skip = self._rule_names("--only", self.only), self._rule_names("--skip", self.skip)
        self.disabled = every - (only or every) | skip

    def _budget(self) -> Budget | None:
        if self.max_arena is None and (self.arena_margin or not self.min_arena):
            if self.arena_margin or self.max_extra_macs is not None:
                raise UsageError(
                    "--arena-margin needs --max-arena, and --max-extra-macs that or --min-arena."
                )
            return None
        percent = self.max_extra_macs
        if percent is None:
            percent = _USUAL_EXTRA_MACS if self.min_arena else _MAX_EXTRA_MACS
        if not 0 <= percent <= _MAX_EXTRA_MACS:
            raise UsageError(f"--max-extra-macs takes a percentage from 0 to {_MAX_EXTRA_MACS}.")
        limit = None
        if self.max_arena is not None:
            limit = _bytes("--max-arena", self.max_arena, 0)
            limit -= _bytes("--arena-margin", self.arena_margin, limit)
            if limit <= 0:
                raise UsageError("--max-arena must be above 0, and above --arena-margin.")
        return Budget(limit, self.min_arena, percent / 100)

    def _rule_names(self, flag: str, given: Names | None) -> set[str]:
        """A family's name stands for all its rules."""
        found = set()
        for name in _names(flag, given):
            fitting = {
                r.name for r in self.catalogue if name.replace("-", "_") in (r.name, r.family)
            }
            if not fitting:
                nearest = suggest(name, (rule.name for rule in self.catalogue))
                raise UsageError(f"there is no rule '{name}'. {nearest}")
            found |= fitting
        return found


def type_checked(owner: Callable[..., object], /, **keywords: Any) -> dict[str, Any]:
    """The keywords, if they have the types that `owner` declares. numpy scalars become Python's."""
    plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in keywords.items()}
    for name, value in plain.items():
        if not _has_type(value, declared := _declared_types(owner)[name]):
            wanted = dict.fromkeys(filter(None, map(_type_name, _alternatives(declared))))
            raise UsageError(f"{name} takes {' or '.join(wanted)}, not {reprlib.repr(value)}.")
    return plain


_declared_types = cache(get_type_hints)


def _alternatives(declared: Any) -> tuple[Any, ...]:
    return get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)


def _has_type(value: Any, declared: Any) -> bool:
    if len(alternatives := _alternatives(declared)) > 1:
        return any(_has_type(value, alternative) for alternative in alternatives)
    if declared in (int, float):
        return isinstance(value, int | declared) and not isinstance(value, bool)
    if get_origin(declared) is Sequence:
        (item_type,) = get_args(declared)
        return isinstance(value, Sequence) and all(_has_type(item, item_type) for item in value)
    return declared is Any or isinstance(value, get_origin(declared) or declared)


def _type_name(declared: Any) -> str:
    if get_origin(declared) is Sequence and (item := get_args(declared)[0]) is not Any:
        return f"a list of {item.__name__}"
    return _TYPE_NAMES.get(name := declared.__name__, name)


def runtime_release(given: str | None) -> Runtime | None:
    """X.Y stands for X.Y.0, except 1.13, whose first release was 1.13.1."""
    if given is None:
        return None
    if not re.fullmatch(r"[12]\.\d{1,2}(\.\d{1,2})?", given):
        raise UsageError(
            f'--runtime takes a TFLite release as text, such as "2.12", not {given!r}.'
        )
    return parse_runtime("1.13.1" if given == "1.13" else given)


def _bytes(flag: str, given: int | str, whole: int) -> int:
    """Such as 4096, 256k or 1.5M, where k is 1024; or a percentage of `whole`."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([km%]?)i?b?", str(given).lower())
    if not found:
        raise UsageError(f"{flag} takes a number of bytes, such as 262144 or 256k, not {given!r}.")
    return int(float(found[1]) * {"": 1, "k": 1 << 10, "m": 1 << 20, "%": whole / 100}[found[2]])


def _one_of(flag: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise UsageError(f"{flag} takes {', '.join(choices[:-1])} or {choices[-1]}, not '{given}'.")
    return given


def _names(flag: str, given: Names | None) -> list[str]:
    if given is None:
        return []
    items = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(item, str) and item.strip(", ") for item in items):
        raise UsageError(f"{flag} takes names, not {given!r}.")
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


def _by_name(flag: str, given: ByName, parse: Callable[[Any], V]) -> dict[str, V]:
    found: dict[str, V] = {}
    for name, text in _pairs(given):
        if not isinstance(name, str):
            raise UsageError(f"{flag} goes by names, not by {name!r}.")
        if found.setdefault(name, value := parse(text)) != value:
            whom = repr(name) if name else "all tensors"
            raise UsageError(f"{flag} gives two values for {whom}.")
    return found


def _pairs(given: ByName) -> Iterable[tuple[object, Any]]:
    """A value without a name gets the empty one."""
    if isinstance(given, Mapping):
        return given.items()
    if isinstance(given, list | tuple):
        is_shape = given and isinstance(given[0], Number)
        return [("", given)] if is_shape else [pair for item in given for pair in _pairs(item)]
    if not isinstance(given, str):
        return [] if given is None else [("", given)]
    entries: list[str] = []
    for part in given.split(","):  # a comma may also lie within a name or a shape
        starts_entry = not entries or ("=" in part and "=" in entries[-1])
        entries.append(part if starts_entry else f"{entries.pop()},{part}")
    return [entry.rpartition("=")[::2] for entry in entries]


def _type_request(flag: str, given: ByName) -> TypeRequest:
    def dtype(kind: object) -> DType:
        label = str(getattr(kind, "name", None) or getattr(kind, "__name__", kind)).lower()
        return DType[_one_of(flag, label, [known.label for known in IO_TYPES]).upper()]

    types = _by_name(flag, given, dtype)
    return TypeRequest(types.pop("", None), types)


def _shape(flag: str, given: Any, also: Collection[int] = ()) -> Shape:
    words = re.split("[,x]", given.strip("[]()")) if isinstance(given, str) else given
    try:
        shape = tuple(int(str(word)) for word in words)
    except (TypeError, ValueError):
        shape = ()
    is_valid = shape and all(size > 0 or size in also for size in shape)
    if not is_valid or abs(math.prod(shape)) >= _MAX_ELEMENTS:
        raise UsageError(
            f"{flag} takes whole numbers from 1 up, for under 2**31 elements, not {given!r}."
        )
    return shape
