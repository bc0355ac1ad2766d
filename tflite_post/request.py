"""What the user asks for: the options, parsed and checked before any model is read."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple, TypeVar

from tflite_post.errors import UsageError, suggest
from tflite_post.ir import DType, Shape
from tflite_post.ir.ports import Side
from tflite_post.ops.versions import Runtime, parse_runtime
from tflite_post.options import ByName, CompareOptions, Names, OptimizeOptions
from tflite_post.rewrite.cost import Goal
from tflite_post.rewrite.rule import GraphPass, Rule
from tflite_post.targets import TARGETS, Target
from tflite_post.targets.broadcasts import without_broadcasts
from tflite_post.targets.releases import on_release

V = TypeVar("V")

IO_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16)
_MAX_ELEMENTS = 1 << 31
_USUAL_EXTRA_MACS, _MAX_EXTRA_MACS = 25, 1000


class TypeRequest(NamedTuple):
    """For the inputs or for the outputs."""

    blanket: DType | None
    by_name: Mapping[str, DType]


class Budget(NamedTuple):
    """What a user asks of the memory planner."""

    arena: int | None  # the most that it may take
    wants_least: bool  # or else the cheapest plan that fits
    extra_macs: float  # as a share of the model's own


class Request:
    def __init__(
        self, options: OptimizeOptions, optional: Sequence[Rule], others: Sequence[Rule]
    ) -> None:
        """`--only` chooses from the `optional` rules, and `--skip` takes the `others` too."""
        self.options = options
        require_sound_check(options)
        self.target, self.budget = _target(options), _budget(options)
        self.goal = Goal(("unsupported", "arena", "time")) if self.budget else Goal()
        if options.batch is not None:
            _shape("--batch", [options.batch])
        self.types: dict[Side, TypeRequest] = {
            "input": _type_request("--input-type", options.input_type),
            "output": _type_request("--output-type", options.output_type),
        }
        self.input_shapes = _by_name(
            "--input-shape", options.input_shape, lambda sizes: _shape("--input-shape", sizes, {-1})
        )
        self.input_names = _names("--inputs", options.inputs)
        self.output_names = _names("--outputs", options.outputs)
        self.new_names = _by_name("--rename", options.rename, lambda new: new)
        if not all(old and new and isinstance(new, str) for old, new in self.new_names.items()):
            raise UsageError("--rename takes OLD=NEW.")
        # A user's rules get the first look at an op, and a user's passes come after ours.
        passes = [rule for rule in options.rules if isinstance(rule, GraphPass)]
        self.catalogue = (*(r for r in options.rules if r not in passes), *optional, *passes)
        chosen = {rule.name for rule in self.catalogue}
        families = {r.name: r.family for r in (*others, *self.target.rules, *self.catalogue)}
        only = _rule_names("--only", options.only, families) or chosen
        self.disabled = chosen - only | _rule_names("--skip", options.skip, families)


def require_sound_check(options: CompareOptions) -> None:
    _one_of("--interpreter", options.interpreter, ("litert", "tensorflow"))
    for name in ("rtol", "atol", "steps", "timeout"):
        if not 0 <= (getattr(options, name) or 0) < 1e6:
            raise UsageError(f"--{name} must be at least 0, and under a million.")


def _target(options: OptimizeOptions) -> Target:
    target = options.target
    if isinstance(target, str):
        target = TARGETS[_one_of("--target", target, list(TARGETS))]
    if release := runtime_release(options.runtime):
        target = on_release(target, release)
    return without_broadcasts(target) if options.explicit_broadcast else target


def _budget(options: OptimizeOptions) -> Budget | None:
    if options.max_arena is None and (options.arena_margin or not options.min_arena):
        if options.arena_margin or options.max_extra_macs is not None:
            raise UsageError(
                "--arena-margin needs --max-arena, and --max-extra-macs that or --min-arena."
            )
        return None
    percent = options.max_extra_macs
    if percent is None:
        percent = _USUAL_EXTRA_MACS if options.min_arena else _MAX_EXTRA_MACS
    if not 0 <= percent <= _MAX_EXTRA_MACS:
        raise UsageError(f"--max-extra-macs takes a percentage from 0 to {_MAX_EXTRA_MACS}.")
    limit = None
    if options.max_arena is not None:
        limit = _bytes("--max-arena", options.max_arena, 0)
        limit -= _bytes("--arena-margin", options.arena_margin, limit)
        if limit <= 0:
            raise UsageError("--max-arena must be above 0, and above --arena-margin.")
    return Budget(limit, options.min_arena, percent / 100)


def _rule_names(flag: str, given: Names | None, families: Mapping[str, str]) -> set[str]:
    """A family's name stands for all its rules."""
    found = set()
    for name in _names(flag, given):
        fitting = {
            rule for rule, family in families.items() if name.replace("-", "_") in (rule, family)
        }
        if not fitting:
            raise UsageError(f"there is no rule '{name}'. {suggest(name, families)}")
        found |= fitting
    return found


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
