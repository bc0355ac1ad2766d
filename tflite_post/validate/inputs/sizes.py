"""Other sizes for a graph's inputs, as an app sets them with `resize_tensor_input`."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tflite_post.analysis.inference import analyze, infer
from tflite_post.ir import Array, Graph, Model, Op, Shape, Tensor, is_static
from tflite_post.ops.cost import multiply_accumulates
from tflite_post.validate.inputs.samples import Feeds
from tflite_post.validate.inputs.trials import MAX_BYTES
from tflite_post.validate.measure import fits
from tflite_post.validate.pairing.pair import Pair

Shapes = Mapping[Tensor, Shape]
Resize = Callable[[int, int], int]
"""The new size of an axis, from its old size and its place among the axes that change."""

_MAX_SMALL_SIZE = 48  # a size up to this grows, and a larger one shrinks if it can
_COSTLY_MACS = 500_000_000
_MAX_SINGLE_INPUTS = 4  # that are also resized without the others


def _odd(least: int) -> Resize:
    return lambda size, place: _unlike(size, (min(size, least) + 1 | 1) + 2 * place, 2)


def _multiple(of: int, least: int) -> Resize:
    return lambda size, place: _unlike(size, (min(size, least) // of + 1 + place) * of, of)


def _unlike(old: int, new: int, step: int) -> int:
    return new + step * (new == old)


# A stride hides a fault at odd sizes or at even ones. Within each list, the first that the
# original takes is tried: skip connections and patches need multiples of a power of two.
_RESIZES = (
    (_odd(_MAX_SMALL_SIZE), _odd(128), _odd(1 << 30)),
    (
        _multiple(2, _MAX_SMALL_SIZE),
        _multiple(8, _MAX_SMALL_SIZE),
        _multiple(32, _MAX_SMALL_SIZE),
        _multiple(64, 64),
        _multiple(2, 1 << 30),
    ),
)


class OtherSizes:
    """Inputs at an odd size, at an even one, and in another batch, where inference allows them."""

    def __init__(self, pair: Pair, scratch: Model, graph: Graph, feeds: Feeds) -> None:
        """`graph` is the first of the pair in `scratch`, a copy in which shapes may change."""
        self.feeds, self.graph = feeds, graph
        self.inputs = dict(zip(pair.a.inputs, graph.inputs, strict=True))
        self.free = [t for t, value in feeds.items() if is_resizable(pair, t, value)]
        self.has_batch = False  # another batch has run
        graph.sort()
        self.known_faults = analyze(scratch)
        self.depths = {op: _depth(op) for op in graph.ops if op.kind == "CONV_2D"}
        self.tensors = {tensor.origin: tensor for tensor in graph.tensors()}

    def is_costly_batch(self, resized: Feeds) -> bool:
        """Whether the size last offered has only another batch, and would take seconds to run."""
        is_batch = all(value.shape[1:] == self.feeds[t].shape[1:] for t, value in resized.items())
        return is_batch and sum(map(multiply_accumulates, self.graph.ops)) > _COSTLY_MACS

    def tiled(self, tensor: Tensor, value: Array | None) -> Array | None:
        """What a tensor of the original holds if the batch last offered repeats a usual one."""
        inferred = self.tensors.get(tensor.origin)
        if value is None or inferred is None or not is_static(inferred.shape):
            return None
        if inferred.entries is not None and not np.isnan(inferred.entries).any():
            return inferred.entries.astype(value.dtype).reshape(inferred.shape)
        if value.ndim != len(inferred.shape) or not value.size:
            return None
        for axis, size in enumerate(inferred.shape):
            if size != value.shape[axis]:
                value = np.take(value, np.arange(size), axis, mode="wrap")
        return value

    def try_each(self, runs_on: Callable[[Feeds], bool]) -> None:
        """Where `runs_on` says that the original refused a size, a substitute is offered."""

        def runs(shapes: Shapes) -> bool:
            return bool(shapes) and self._fits(shapes) and runs_on(self._resized(shapes))

        def runs_spatial(shapes: Shapes) -> bool:
            # One run serves for the batch too, and is cheap where the image is small.
            if not self.has_batch and runs(self._batched(self.free, shapes)):
                self.has_batch = True
                return True
            return runs(shapes)

        for resizes in _RESIZES:
            for group in self._groups():
                if any(map(runs_spatial, self._spatial(group, resizes))) and group is self.free:
                    break
        if not self.has_batch:
            self.has_batch = any(runs(self._batched(group, {})) for group in self._groups())

    def _groups(self) -> list[list[Tensor]]:
        """All inputs together, or else those of one shape."""
        alike: dict[Shape, list[Tensor]] = {}
        for tensor in self.free:
            alike.setdefault(self.feeds[tensor].shape, []).append(tensor)
        return [self.free, *list(alike.values())[: _MAX_SINGLE_INPUTS * (len(alike) > 1)]]

    def _spatial(self, group: Sequence[Tensor], resizes: Sequence[Resize]) -> Iterator[Shapes]:
        seen: list[Shapes] = [{}]
        for layout in range(3):
            for resize in resizes:
                shapes = {t: _with_spatial_size(self.feeds[t].shape, layout, resize) for t in group}
                shapes = {t: shape for t, shape in shapes.items() if shape != self.feeds[t].shape}
                if shapes not in seen:
                    seen.append(shapes)
                    if self._fits(shapes):
                        yield shapes

    def _batched(self, group: Sequence[Tensor], shapes: Shapes) -> Shapes:
        """Empty if no input has a batch."""
        old = {t: shapes.get(t, self.feeds[t].shape) for t in group if self.feeds[t].ndim > 1}
        new = {tensor: (shape[0] + 1, *shape[1:]) for tensor, shape in old.items()}
        return {**shapes, **new} if new else {}

    def _fits(self, shapes: Shapes) -> bool:
        """Whether every op takes its inputs, none gives nothing, and the tensors fit in memory."""
        for tensor, value in self.feeds.items():
            self.inputs[tensor].shape = shapes.get(tensor, value.shape)
        written = 0
        for op in self.graph.ops:
            if infer(op) and op not in self.known_faults:
                return False
            # More channels than its weights have would make it a grouped convolution.
            if self.depths.get(op, -1) not in (-1, _depth(op)):
                return False
            for out in op.outputs:
                if is_static(out.shape) and 0 in out.shape and 0 not in out.stored_shape:
                    return False
                written += out.nbytes
        return written < MAX_BYTES

    def _resized(self, shapes: Shapes) -> Feeds:
        """Drawn from values that ran, so that indexes stay in range."""
        random = np.random.default_rng(0)
        return {
            tensor: random.choice(value.ravel(), shapes[tensor]) if tensor in shapes else value
            for tensor, value in self.feeds.items()
        }


def _depth(op: Op) -> int:
    x = op.optional_input(0)
    return x.shape[-1] if x and x.shape else -1


def _with_spatial_size(shape: Shape, layout: int, resize: Resize) -> Shape:
    """The layouts are channels last, channels first, and an image without a batch."""
    rank = len(shape)
    axes = (range(1, rank - 1), range(2, rank), range(rank - 1 if rank == 3 else 0))[layout]
    places = {axis: place for place, axis in enumerate(axes if rank > 2 else [rank - 1])}
    return tuple(
        resize(size, places[axis]) if axis in places and size > 1 else size
        for axis, size in enumerate(shape)
    )


def is_resizable(pair: Pair, tensor: Tensor, value: Array) -> bool:
    """An option or the target pins an input, and so does a second model of another shape."""
    if not (value.ndim and value.size) or tensor.origin in pair.pinned:
        return False
    return pair.touched is not None or pair.inputs.get(tensor, tensor).shape == tensor.shape


def is_declared(feeds: Feeds) -> bool:
    """Whether the files say that their inputs take these sizes."""
    return all(t.shape is not None and fits(value.shape, t.shape) for t, value in feeds.items())


def describe(resized: Feeds, usual: Feeds) -> str:
    changed = [(t, v.shape) for t, v in resized.items() if v.shape != usual[t].shape]
    if len(resized) == 1:
        return f"the input size {list(changed[0][1])}"
    sizes = [f"{list(shape)} for '{t.name or t.origin}'" for t, shape in changed]
    return ", ".join(sizes[:_MAX_SINGLE_INPUTS]) + " and more" * (len(sizes) > _MAX_SINGLE_INPUTS)
