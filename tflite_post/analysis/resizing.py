"""Which sizes a caller can change.

Apps call `resize_tensor_input` on files that declare no dynamic size. So rules see an input's
size as dynamic, unless weights are made for it or the user has pinned it.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from tflite_post.analysis.inference import analyze, declare_new_shapes, infer
from tflite_post.analysis.weights import is_weight
from tflite_post.ir import Declared, Model, Op, Shape, Tensor
from tflite_post.ops import kinds

_PROBE = 10_007  # a prime, which no weights are made for
_MAX_STEPS = 8  # from an input to the weights that fix one of its sizes
_MATCH_WEIGHTS = kinds.LINEAR | {"BATCH_MATMUL"}
_TAKE_ONE_SIZE = _MATCH_WEIGHTS | {"SQUEEZE", "UNPACK"}


def open_shapes(model: Model, pinned: Collection[Tensor]) -> dict[Tensor, Shape]:
    """For each input that may be resized, its shape with -1 for each size that may change."""
    inputs = (tensor for graph in model.entries for tensor in graph.inputs)
    return {t: _open_shape(t, t.shape) for t in inputs if t.shape and t not in pinned}


@contextmanager
def resizable_inputs(model: Model, opened: Mapping[Tensor, Shape | None]) -> Iterator[None]:
    """Within it, a shape has only the sizes that hold for every input that the model takes."""
    given = {tensor: tensor.shape for tensor in opened}
    if opened == given:
        yield
        return
    for graph in model.graphs:  # devices are judged at the sizes that the model starts with
        declare_new_shapes(graph.ops)
    undeclared = [t for t in _computed(model, given) if t.declared is None]
    for tensor in undeclared:
        tensor.declared = Declared.of(tensor.shape)
    declared = {t: t.declared for t in _computed(model, given)} | dict.fromkeys(undeclared)
    _set_shapes(model, opened)
    yield
    for op in (op for op in model.ops() if not op.is_opaque):
        for tensor in op.outputs:
            if tensor.declared is not declared.get(tensor):
                tensor.declared = None  # a placeholder, which the file must not call dynamic
    for tensor in undeclared:
        tensor.declared = None
    _set_shapes(model, given)


def _computed(model: Model, inputs: Collection[Tensor]) -> list[Tensor]:
    return [*inputs, *(tensor for op in model.ops() for tensor in op.outputs)]


def _set_shapes(model: Model, shapes: Mapping[Tensor, Shape | None]) -> None:
    for tensor, shape in shapes.items():
        tensor.shape = shape
    analyze(model)


def _open_shape(tensor: Tensor, shape: Shape) -> Shape:
    return tuple(
        size if size != -1 and _is_fixed(tensor, axis, size, _MAX_STEPS) else -1
        for axis, size in enumerate(shape)
    )


def _is_fixed(tensor: Tensor, axis: int, size: int, steps: int) -> bool:
    """Whether an axis comes unchanged to an op that takes no other size."""
    rank = len(tensor.shape or ())
    probe = tensor.like(tuple(_PROBE if at == axis else -1 for at in range(rank)))
    for op in [op for op in tensor.readers if isinstance(op, Op)][:_MAX_STEPS]:
        if op.is_opaque:
            continue
        if op.kind == "FULLY_CONNECTED":  # it takes any shape that it can cut into rows
            if axis == rank - 1 and (op.input(1).shape or ())[1:] == (size,):
                return True
            continue
        inputs = [probe if t is tensor else t and _unsized(t) for t in op.inputs]
        trial = op.replace(inputs, [out.like() for out in op.outputs])
        if infer(trial):
            # A size of 1 broadcasts against a constant, and so may become that constant's size.
            if op.kind in _TAKE_ONE_SIZE or (op.kind in kinds.BINARY and size > 1):
                return True
        elif steps and op.kind not in _MATCH_WEIGHTS and _PROBE in (shape := trial.out.shape or ()):
            onward = shape.index(_PROBE)
            is_same = len(op.out.sizes) == len(shape) and op.out.sizes[onward] == size
            if is_same and _is_fixed(op.out, onward, size, steps - 1):
                return True
    return False


def _unsized(tensor: Tensor) -> Tensor:
    """Another computed operand may be resized along with the probe."""
    return tensor if is_weight(tensor) else tensor.like((-1,) * len(tensor.shape or ()))
