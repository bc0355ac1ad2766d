"""Op versions, and the runtimes that know them."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, TypeAlias

from tflite_post.analysis.features import holds
from tflite_post.analysis.operator_table import ROWS
from tflite_post.ir import DType, Model, Op

Runtime: TypeAlias = tuple[int, ...]
"""A TFLite release, such as (2, 12, 0)."""

_UNKNOWN_CONDITION = "?"

# What no version tells. Earlier releases refuse these, abort, or give wrong results.
# Each is a lower bound: 2.15 stands for some release after 2.14.
_LATE_FORMS: dict[str, dict[str, Runtime]] = {
    "ADD": {"rank5+general_broadcast": (2, 14, 0)},
    "BATCH_MATMUL": {"rank5": (2, 10, 0)},
    "DIV": {"rank6+broadcast": (2, 15, 0)},
    "FULLY_CONNECTED": {"per_channel": (2, 10, 0), "blockwise": (2, 19, 0)},
    "MUL": {"rank5+general_broadcast": (2, 15, 0)},
    "SUB": {"rank6+broadcast": (2, 15, 0)},
    "SUM": {"int8/uint8+quantized+!requantizes": (2, 14, 0)},
    "TRANSPOSE_CONV": {"hybrid": (2, 15, 0)},
}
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
def _versions(kind: str) -> list[_Version]:
    versions = []
    for entry in ROWS[kind][1].split() if kind in ROWS else ():
        head, runtime = entry.split("@")
        number, _, condition = head.partition(":")
        versions.append(_Version(int(number), condition or "any", parse_runtime(runtime)))
    return versions


def required_version(op: Op) -> int:
    """The version that a converter gives an op with these types and options."""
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
    """The first release that computes a builtin op rightly, whatever version it states."""
    releases = [first_runtime(op.kind, version) for version in (op.version, required_version(op))]
    if releases[0] is None:
        return None
    releases += (_LATE_TYPES.get(tensor.dtype) for tensor in (*op.operands, *op.outputs))
    releases += (since for form, since in _LATE_FORMS.get(op.kind, {}).items() if holds(form, op))
    return max(filter(None, releases))


def oldest_runtime(model: Model) -> Runtime:
    """The oldest release that knows every op, as far as we know the ops."""
    in_use = {(op.kind, op.version) for op in model.ops()}
    return max(filter(None, (first_runtime(*op) for op in in_use)), default=(1, 5, 0))
