"""Turns a function of an options object into one with a typed keyword for each option."""

import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from types import UnionType
from typing import (
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import numpy as np

from tflite_post.errors import UsageError, suggest
from tflite_post.rewrite import Rule
from tflite_post.targets import Target
from tflite_post.validate import Data

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")

_LATE_NAMES = {"Data": Data, "Rule": Rule, "Target": Target}  # which `options` does not import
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


class _Decorator(Protocol[P]):
    @overload
    def __call__(self, function: Callable[[A, Any], R]) -> Callable[Concatenate[A, P], R]: ...
    @overload
    def __call__(self, function: Callable[[A, B, Any], R]) -> Callable[Concatenate[A, B, P], R]: ...


def with_keywords(options: Callable[P, object]) -> _Decorator[P]:
    """The function's last parameter takes `options`, made from the keywords of the call."""

    def decorate(function: Any) -> Any:
        *own, _ = (signature := inspect.signature(function)).parameters.values()

        @wraps(function)
        def call(*arguments: object, **keywords: object) -> object:
            named = {p.name: keywords.pop(p.name) for p in own if p.name in keywords}
            return function(*arguments, **named, options=checked(options, keywords))

        parameters = [*own, *inspect.signature(options).parameters.values()]
        call.__dict__["__signature__"] = signature.replace(parameters=parameters)
        return call

    return decorate


def checked(options: Callable[..., R], keywords: Mapping[str, object]) -> R:
    """Each keyword must be known, and have its declared type. numpy scalars become Python's."""
    plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in keywords.items()}
    for name, value in plain.items():
        if name not in (known := _declared_types(options)):
            raise UsageError(f"there is no option '{name}'. {suggest(name, known)}")
        if not _has_type(value, known[name]):
            wanted = dict.fromkeys(filter(None, map(_type_name, _alternatives(known[name]))))
            raise UsageError(f"{name} takes {' or '.join(wanted)}, not {reprlib.repr(value)}.")
    return options(**plain)


@cache
def _declared_types(options: type) -> dict[str, Any]:
    return get_type_hints(options, localns=_LATE_NAMES)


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
