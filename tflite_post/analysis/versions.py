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

# What no version tells, as CONDITION@RUNTIME: earlier releases refuse the form, abort, or give
# wrong results. Found by running each release from 2.1 to 2.14, so 2.15 is only a lower bound.
_LATE_FORMS = (
    # Broadcasts were written for four axes, and most abort on more.
    ("ADD", "rank5+general_broadcast@2.14 rank7+broadcast@2.15"),
    ("MUL", "rank5+general_broadcast@2.15"),
    ("SUB", "rank5+broadcast+quantized@2.8"),
    ("SUB DIV MAXIMUM MINIMUM", "rank6+broadcast@2.15"),
    ("MAXIMUM MINIMUM PRELU SOFTMAX", "rank5@2.3"),
    ("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "rank5+broadcast@2.15"),
    ("FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR", "rank5+broadcast@2.15"),
    ("POW", "rank5+broadcast+!whole_exponent@2.15"),
    ("PRELU", "rank5+broadcast@2.4 rank5+broadcast+!float32@2.15"),
    ("SELECT_V2", "rank5+mixed_shapes@2.10 rank6+mixed_shapes@2.15"),
    ("SQUARED_DIFFERENCE", "rank5+broadcast@2.13 rank5+broadcast+!int8@2.15 rank7+broadcast@2.15"),
    # Other limits on the rank.
    ("BATCH_MATMUL", "rank5@2.10"),
    ("PAD PADV2 SLICE STRIDED_SLICE", "rank6@2.15"),
    ("SOFTMAX", "rank5+int16@2.15"),
    ("UNPACK", "rank5@2.2"),
    # Types that came without a version of their own.
    ("ADD SUB", "int16+!power_of_two_scales@2.4"),
    ("BATCH_MATMUL", "hybrid@2.10 int16+w_int8@2.15"),
    ("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND MIRROR_PAD", "bool@2.15"),
    ("CAST", "int16/out_int16@2.5"),
    ("CONCATENATION", "bool@2.4"),
    ("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV", "int16@2.3 int16+w_int4@2.15"),
    ("CONV_2D FULLY_CONNECTED TRANSPOSE_CONV", "int16+narrow_bias@2.9"),
    ("DENSIFY", "float16@2.4"),
    ("DIV NEG", "int8/int16@2.15"),
    ("DYNAMIC_UPDATE_SLICE FILL", "uint8@2.15"),
    ("ELU", "int8@2.4"),
    ("EMBEDDING_LOOKUP", "w_int16@2.15"),
    ("FULLY_CONNECTED", "per_channel@2.10 blockwise@2.19"),
    ("GELU GREATER LESS_EQUAL PRELU SUM TILE", "int16@2.15"),
    ("LEAKY_RELU", "quantized@2.3"),
    ("PAD PADV2", "w_int64@2.14"),
    ("PRELU", "int8@2.3"),
    ("QUANTIZE", "int16@2.2 out_int32@2.4 int32@2.8 int8/uint8+out_int16@2.15"),
    ("SPLIT", "int64@2.15"),
    ("STRIDED_SLICE", "int16@2.2"),
    ("TRANSPOSE_CONV", "hybrid@2.15"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8@2.4"),
    # Options and operands.
    ("FULLY_CONNECTED", "hybrid+relu_n1_to_1@2.2"),
    ("RESHAPE", "no_new_shape@2.2"),
    ("REVERSE_V2", "several_axes@2.15"),
    ("SQUEEZE", "!squeeze_dims@2.4"),
    ("STRIDED_SLICE", "few_bounds@2.4"),
    ("TRANSPOSE", "negative_axis@2.13"),
    ("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM", "w_matrix@2.11"),
    # Wrong numbers. The convolutions ignored their activation, and SUM did not saturate.
    ("CONV_2D", "int8+clamps@2.2"),
    ("DEPTHWISE_CONV_2D", "int8+clamps@2.3"),
    ("FULLY_CONNECTED", "int16+keep_num_dims@2.8 int16+keep_num_dims+per_channel@2.15"),
    ("MEAN", "int8+requantizes+keep_dims+rank4+!rank5@2.2"),
    ("RESIZE_BILINEAR", "int8+half_pixel_centers@2.5"),
    ("SUM", "quantized@2.13 quantized+!requantizes@2.14"),
    ("TRANSPOSE_CONV", "int8/int16+!per_channel@2.5"),
)
# Forms that worked and then broke: kinds, condition, the first bad release and the next good one.
# All but the first are faults of XNNPACK, which those releases use by default.
_REGRESSIONS = (
    ("BATCH_MATMUL", "adj_x+batch_broadcast", "2.13", "2.15"),
    ("CONV_2D DEPTHWISE_CONV_2D", "float32+!hybrid+pads_and_skips", "2.8", "2.15"),
    ("CONV_2D DEPTHWISE_CONV_2D", "int8/uint8+pads_and_skips", "2.12", "2.13"),
    ("SPLIT", "float32+first_result_unread", "2.9", "2.13"),
    ("SPLIT", "int8/uint8+first_result_unread", "2.12", "2.13"),
)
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


@cache
def _late_forms(kind: str) -> list[tuple[str, Runtime]]:
    entries = (
        entry.split("@")
        for kinds, forms in _LATE_FORMS
        if kind in kinds.split()
        for entry in forms.split()
    )
    return [(condition, parse_runtime(runtime)) for condition, runtime in entries]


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
    """The first release that computes a builtin op rightly, whatever version it states."""
    releases = [first_runtime(op.kind, version) for version in (op.version, required_version(op))]
    if releases[0] is None:
        return None
    releases += (_LATE_TYPES.get(tensor.dtype) for tensor in (*op.operands, *op.outputs))
    releases += (since for form, since in _late_forms(op.kind) if holds(form, op))
    return max(filter(None, releases))


def broken_releases(op: Op) -> tuple[Runtime, Runtime] | None:
    """The first release that fails on an op which earlier ones run, and the one that mends it."""
    for kinds, condition, broken, mended in _REGRESSIONS:
        if op.kind in kinds.split() and holds(condition, op):
            return parse_runtime(broken), parse_runtime(mended)
    return None


def oldest_runtime(model: Model) -> Runtime:
    """The oldest release that knows every op, as far as we know the ops."""
    in_use = {(op.kind, op.version) for op in model.ops()}
    return max(filter(None, (first_runtime(*op) for op in in_use)), default=(1, 5, 0))
