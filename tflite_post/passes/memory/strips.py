"""A tiled block: a run of layers that is computed in horizontal strips, by builtin ops alone."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tflite_post.ir import Op, Tensor
from tflite_post.ops.features import MICRO_MAX_INPUTS
from tflite_post.passes.memory.layers import ROW_AXIS, Layer, Rows, height_of
from tflite_post.rewrite import emit
from tflite_post.rewrite.build import options_for


def _share(tensor: Tensor, strip: int, count: int) -> Rows:
    """The rows of a result that one strip owns."""
    return Rows(height_of(tensor) * strip // count, height_of(tensor) * (strip + 1) // count)


def _rows_needed(layers: Sequence[Layer], owned: Mapping[Tensor, Rows]) -> dict[Tensor, Rows]:
    """The rows of each tensor that the layers after it take, to give the `owned` rows."""
    needed = dict(owned)
    for layer in reversed(layers):
        if rows := wanted_of(layer, needed):
            for source in layer.sources:
                needed[source] = layer.needs(rows).hull(needed.get(source))
    return needed


def wanted_of(layer: Layer, needed: Mapping[Tensor, Rows]) -> Rows | None:
    """The rows that a layer has to give, for all its outputs together."""
    wanted = None
    for tensor in layer.op.outputs:
        wanted = needed[tensor].hull(wanted) if tensor in needed else wanted
    return wanted


def in_strips(
    layers: Sequence[Layer], results: Collection[Tensor], count: int, slice_first: bool
) -> list[Op]:
    """New ops that write `results`, which they leave unlinked.

    `slice_first` suits a memory plan, in which a slice is a view: each row of an input is then
    free once its last strip has run.
    """
    strips = [
        _Strip(layers, {t: _share(t, number, count) for t in results}) for number in range(count)
    ]
    ops = [op for strip in strips for op in strip.slice_inputs()] if slice_first else []
    for strip in strips:
        ops += strip.run()
    for result in results:
        parts = [strip.take(result, strip.owned[result]) for strip in strips]
        ops += _joined(parts, result)
    return ops


class _Strip:
    def __init__(self, layers: Sequence[Layer], owned: Mapping[Tensor, Rows]) -> None:
        self.layers, self.owned = layers, owned
        self.needed = _rows_needed(layers, owned)
        self.parts: dict[Tensor, dict[Rows, Tensor]] = {}  # the pieces at hand of each tensor
        self.ops: list[Op] = []

    def take(self, tensor: Tensor, rows: Rows) -> Tensor:
        parts = self.parts.setdefault(tensor, {Rows(0, height_of(tensor)): tensor})
        if rows not in parts:
            holding = (held for held in parts if held.hull(rows) == held)
            held = min(holding, key=lambda held: held.height)
            part = parts[held]
            begins = [0, rows.start - held.start, 0, 0]
            parts[rows] = emit("SLICE", part, begins, [-1, rows.height, -1, -1])
            self._record(parts[rows], [part])
        return parts[rows]

    def slice_inputs(self) -> list[Op]:
        written = {tensor for layer in self.layers for tensor in layer.op.outputs}
        for tensor, rows in self.needed.items():
            if tensor not in written:
                self.take(tensor, rows)
        return self._flush()

    def run(self) -> list[Op]:
        for layer in self.layers:
            if (rows := wanted_of(layer, self.needed)) is None:
                continue
            parts = [self.take(source, layer.needs(rows)) for source in layer.sources]
            made = self._record(layer.build(parts, rows), [*parts, *layer.op.operands])
            for old, new in zip(layer.op.outputs, made.outputs, strict=True):
                self.parts[old] = {layer.gives(rows): new}
                if old in self.owned:
                    self.take(old, self.owned[old])
        return self._flush()

    def _record(self, value: Tensor, given: Collection[Tensor]) -> Op:
        """Take note of the op that gives `value`, and of a new one before it."""
        op = value.producer
        assert op is not None
        self.ops += [t.producer for t in op.operands if t.producer and t not in given]
        self.ops.append(op)
        return op

    def _flush(self) -> list[Op]:
        ops, self.ops = self.ops, []
        return ops


def _joined(parts: list[Tensor], result: Tensor) -> Iterator[Op]:
    while len(parts) > MICRO_MAX_INPUTS:
        count = min(MICRO_MAX_INPUTS, len(parts) - MICRO_MAX_INPUTS + 1)
        group = emit("CONCATENATION", *parts[:count], axis=ROW_AXIS)
        yield from filter(None, [group.producer])
        parts = [group, *parts[count:]]
    yield Op("CONCATENATION", parts, [result], options_for("CONCATENATION", axis=ROW_AXIS))
