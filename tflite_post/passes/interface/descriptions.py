"""Keeps TFLITE_METADATA's description of each input and output in step with the edits."""

from collections.abc import Iterator, Sequence

import numpy as np

from tflite_post.format.task_metadata import NAME, Table, TaskMetadata
from tflite_post.ir import Array, DType, Model, Tensor
from tflite_post.ir.ports import SIDES, Side, ends
from tflite_post.ops.quantization import is_per_tensor, real_range, to_real, to_stored
from tflite_post.views import Affine


class Descriptions:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.before = {
            side: [(tensor, tensor.like(tensor.shape)) for tensor in ends(model.graphs[0], side)]
            for side in SIDES
        }
        # For an input, the arithmetic that is now the caller's; None if it is another thing now.
        self.handed_over: dict[Tensor, Sequence[Affine] | None] = {}
        self.perms: dict[Tensor, Sequence[Sequence[int]]] = {}

    def hand_over(
        self, tensor: Tensor, arithmetic: Sequence[Affine] | None, perms: Sequence[Sequence[int]]
    ) -> None:
        """For an input that now stands for an inner tensor: what lay between the two."""
        self.handed_over[tensor], self.perms[tensor] = arithmetic, perms

    def update(self) -> Iterator[str]:
        if not (payload := self.model.get_metadata(NAME)):
            return
        metadata = TaskMetadata(payload)
        before = {
            side: [dict(table) for table in tables] for side, tables in metadata.sides.items()
        }
        for side in (side for side in SIDES if before[side]):
            yield from self._update_side(metadata, side)
        if metadata.sides != before:
            self.model.set_metadata(NAME, bytes(metadata))
            yield f"The metadata '{NAME}' now describes the new inputs and outputs."

    def _update_side(self, metadata: TaskMetadata, side: Side) -> Iterator[str]:
        now = ends(self.model.graphs[0], side)
        old = {
            t: (was, table)
            for (t, was), table in zip(self.before[side], metadata.sides[side], strict=True)
        }
        kept = {
            t: entry
            for t, entry in old.items()
            if t in now and self.handed_over.get(t, ()) is not None
        }
        metadata.keep_files_of([table for tensor, (_, table) in old.items() if tensor not in kept])
        metadata.sides[side] = [kept[t][1] if t in kept else metadata.blank(t.name) for t in now]
        for tensor, (was, table) in kept.items():
            perm = [] if tensor.shape is None else list(range(tensor.rank))
            for step in filter(None, (*self.perms.get(tensor, ()), tensor.perm)):
                perm = [perm[axis] for axis in step]
            if perm != sorted(perm):
                metadata.permute_dimensions(table, perm)
            if steps := self.handed_over.get(tensor):
                _extend_normalization(metadata, table, steps)
                metadata.set_stats(table, [])
            elif was.encoding != tensor.encoding and (stats := metadata.stats(table)):
                metadata.set_stats(table, _converted(stats, was, tensor))
            is_signed = tensor.dtype in (DType.INT8, DType.INT16)
            if side == "input" and is_signed and was.dtype is not tensor.dtype:
                yield "The Task Library takes images only as uint8 or float32."


def _extend_normalization(metadata: TaskMetadata, table: Table, steps: Sequence[Affine]) -> None:
    """So that a caller who follows the metadata does the model's former arithmetic too."""
    mean, std = metadata.normalization(table)
    for step in steps:
        std = std / step.scale.ravel()
        mean = mean - step.shift.ravel() * std
    metadata.set_normalization(table, mean, std)


def _converted(stats: Sequence[Array], was: Tensor, tensor: Tensor) -> list[Array]:
    """Nothing, if they were not in the tensor's own units to begin with."""
    if any(t.is_quantized and not is_per_tensor(t) for t in (was, tensor)):
        return []
    reals = [to_real(values, was) for values in stats]
    low, high = real_range(tensor) if tensor.is_quantized else (-np.inf, np.inf)
    if any((abs(values) > 4 * (high - low)).any() for values in reals):
        return []
    return [to_stored(values, tensor) for values in reals]
