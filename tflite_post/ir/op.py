"""Operators and their options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tflite_post.ir.graph import Graph
    from tflite_post.ir.tensor import Buffer, Tensor

CUSTOM = "custom:"
"""Starts the kind of every custom op, so that none can pass for a builtin."""


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5


class Padding(IntEnum):
    SAME = 0
    VALID = 1


class Options:
    """An op's builtin options, by the schema's field names. Immutable, and so shared."""

    __slots__ = ("_hash", "fields", "graphs", "table")

    def __init__(
        self, table: str, fields: Mapping[str, Any], graphs: tuple[Graph, ...] = ()
    ) -> None:
        self.table = table
        self.fields = fields
        self.graphs = graphs  # those that the fields point at
        self._hash = hash((table, *fields.values()))

    def __getitem__(self, field: str) -> Any:
        # A runtime takes every field of a missing table as zero.
        return self.fields[field] if self.table else 0

    def get(self, field: str) -> Any:
        return self.fields.get(field)

    def replace(self, **changes: Any) -> Options:
        if unknown := changes.keys() - self.fields.keys():
            raise KeyError(f"{self.table or 'a missing table'} has no {unknown}")
        return Options(self.table, {**self.fields, **changes}, self.graphs)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Options):
            return False
        return self.table == other.table and self.fields == other.fields

    def __repr__(self) -> str:
        return f"{self.table}{dict(self.fields)}"


NO_OPTIONS = Options("", {})


class OpExtras(NamedTuple):
    """What only few ops have."""

    custom_options: Buffer | None = None
    custom_options_format: int = 0
    custom_options_outside: bool = False
    mutating_inputs: bytes | None = None
    intermediates: tuple[Tensor, ...] = ()


_NO_EXTRAS = OpExtras()


class Op:
    """One operator. Making one changes nothing: only a graph links it to its tensors."""

    __slots__ = (
        "debug_index",
        "extras",
        "inputs",
        "is_opaque",
        "kind",
        "options",
        "origin",
        "outputs",
        "version",
    )

    def __init__(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        options: Options = NO_OPTIONS,
        version: int = 1,
        extras: OpExtras = _NO_EXTRAS,
    ) -> None:
        self.kind = kind
        self.inputs = list(inputs)  # None is an optional input left out
        self.outputs = list(outputs)
        self.options = options
        self.version = version
        self.extras = extras
        self.debug_index = -1
        self.origin: int | None = None  # the op of the file read that it stands for
        self.is_opaque = False  # analysis sets it for what rules must not look into

    def replace(
        self,
        inputs: Sequence[Tensor | None] | None = None,
        outputs: Sequence[Tensor] | None = None,
        options: Options | None = None,
    ) -> Op:
        """A copy with some parts changed."""
        copy = Op(
            self.kind,
            self.inputs if inputs is None else inputs,
            self.outputs if outputs is None else outputs,
            options or self.options,
            self.version,
            self.extras,
        )
        copy.debug_index, copy.origin = self.debug_index, self.origin
        return copy

    def input(self, position: int) -> Tensor:
        """An input that this kind of op must have."""
        tensor = self.inputs[position]
        if tensor is None:
            raise IndexError(f"{self.kind} lacks input {position}")
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are there."""
        return [*filter(None, self.inputs)]

    @property
    def out(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_custom(self) -> bool:
        return self.kind.startswith(CUSTOM)

    @property
    def label(self) -> str:
        """Its kind, as users know it."""
        return self.kind.removeprefix(CUSTOM)

    def __str__(self) -> str:
        if self.outputs and self.out.name:
            return f"{self.label} '{self.out.name}'"
        return self.label if self.origin is None else f"{self.label} #{self.origin}"

    def __repr__(self) -> str:
        return f"<{self}>"
