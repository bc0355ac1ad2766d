"""Op versions, and the runtimes that know them."""

from functools import cache
from typing import NamedTuple, TypeAlias

from tflite_post.ir import DType, Model, Op
from tflite_post.ops.features import holds
from tflite_post.ops.opdef import definition

Runtime: TypeAlias = tuple[int, ...]
"""A TFLite release, such as (2, 12, 0)."""

_UNKNOWN_CONDITION = "?"
_LATE_TYPES: dict[DType, Runtime] = {
    DType.UINT16: (2, 9, 0),
    DType.INT4: (2, 11, 0),
    DType.BFLOAT16: (2, 15, 0),
    DType.INT2: (2, 21, 0),
    DType.UINT4: (2, 21, 0),
}


class _Version(NamedTuple):
    number: int
    condition: str
    runtime: Runtime


def parse_runtime(text: str) -> Runtime:
    return (*map(int, text.split(".")), 0, 0)[:3]


def format_runtime(runtime: Runtime) -> str:
    return ".".join(map(str, runtime))


@cache
def _forms(entries: str) -> list[tuple[str, Runtime]]:
    pairs = (entry.split("@") for entry in entries.split())
    return [(form, parse_runtime(release)) for form, release in pairs]


@cache
def _versions(kind: str) -> list[_Version]:
    entries = ((*form.partition(":"), since) for form, since in _forms(definition(kind).versions))
    return [_Version(int(number), when or "any", since) for number, _, when, since in entries]


def required_version(op: Op) -> int:
    """The version that an op with these types and options needs."""
    versions = _versions(op.kind)
    if len(versions) < 2:
        return versions[0].number if versions else op.version
    return next(version.number for version in versions if holds(version.condition, op))


def is_overstated(op: Op) -> bool:
    """Whether an op claims a version that we can tell it does not need."""
    stated = [version for version in _versions(op.kind) if version.number == op.version]
    if not stated or stated[0].condition == _UNKNOWN_CONDITION:
        return False
    return required_version(op) < op.version


@cache
def first_runtime(kind: str, version: int) -> Runtime | None:
    """The first release that loads this version of a builtin op, where we know it."""
    return next((known.runtime for known in _versions(kind) if known.number == version), None)


def needed_runtime(op: Op) -> Runtime | None:
    """The first release that computes a builtin op correctly, whatever version it states."""
    releases = [first_runtime(op.kind, version) for version in (op.version, required_version(op))]
    if releases[0] is None:
        return None
    releases += (_LATE_TYPES.get(tensor.dtype) for tensor in (*op.operands, *op.outputs))
    releases += (since for form, since in _forms(definition(op.kind).late) if holds(form, op))
    return max(filter(None, releases))


def broken_releases(op: Op) -> tuple[Runtime, Runtime] | None:
    """The first release that fails on an op which earlier ones run, and the one that mends it."""
    for entry in definition(op.kind).broken.split():
        condition, releases = entry.split("@")
        if holds(condition, op):
            broken, mended = releases.split("-")
            return parse_runtime(broken), parse_runtime(mended)
    return None


def oldest_runtime(model: Model) -> Runtime:
    """The oldest release that knows every op, as far as we know the ops."""
    in_use = {(op.kind, op.version) for op in model.ops()}
    return max(filter(None, (first_runtime(*op) for op in in_use)), default=(1, 5, 0))
