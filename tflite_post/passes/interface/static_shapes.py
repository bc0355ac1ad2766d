"""Static shapes: pinning the inputs, and carrying their sizes through the graph."""

import math
from collections.abc import Iterator, Mapping

from tflite_post.analysis.inference import analyze, declare_new_shapes, infer
from tflite_post.errors import RequestError
from tflite_post.ir import Declared, Graph, Model, Op, Shape, Tensor, is_static
from tflite_post.ir.ports import Port, named, ports
from tflite_post.ops.kinds import kinds

_MAX_NAMED = 5
_CUT_FIRST = "Cut first, and pin the shape in a second run."
_CUT_BEFORE = "Convert the model at that size, or cut it before this op with --outputs."
_OLD_LAYOUT = "--input-shape goes by the layout of the given file. "
_CONVS = kinds("CONV_2D DEPTHWISE_CONV_2D")
_RECURRENT = kinds(
    """LSTM RNN SVDF UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN
    BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN"""
)


class StaticShapes:
    """The shapes that the user gave inputs, and what has to hold with them."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.shapes: dict[Graph, dict[int, Shape]] = {}  # by input of the original
        self.pinned: set[Tensor] = set()  # the inputs that callers will not resize
        self._declared: dict[Graph, dict[int, Shape]] = {}  # like `shapes`, as the file has them
        self._old_faults: Mapping[Op, str] = {}
        self._flattening: set[Op] = set()
        self._depths: dict[Op, int] = {}  # the channels that each convolution is made for
        self._spoilt: dict[Tensor, tuple[Op, str]] = {}  # by a fault that a cut may yet remove
        self._is_guessed = False  # whether a shape is the placeholder in the file
        self._batch: int | None = None
        self._single: set[Tensor] = set()  # what had a first axis of 1

    def pin_as_declared(self) -> None:
        """Every size that the file does not call dynamic is final, whatever a cut makes of it."""
        for graph in self.model.entries:
            self.pinned.update(graph.tensors())
            self._declared[graph] = {
                t.origin: t.shape for t in graph.inputs if t.origin is not None and t.shape
            }

    def of(self, graph: Graph) -> dict[int, Shape]:
        """The pinned shapes of the original's inputs, by their numbers."""
        return self._declared.get(graph, {}) | self.shapes.get(graph, {})

    def pin(self, batch: int | None, by_name: Mapping[str, Shape]) -> Iterator[str]:
        """An empty name stands for the only input."""
        inputs = ports(self.model, "input")
        wanted = self._batched(inputs, batch) if batch else {}
        if batch and not wanted and not by_name:
            yield "--batch found no first axis that is dynamic or 1; --input-shape sets any other."
        self._batch = batch if wanted else None
        given: dict[Port, Shape] = {}
        for name, shape in by_name.items():
            for port in self._named(inputs, name):
                if given.setdefault(port, _fitted(port, shape)) != shape:
                    raise RequestError(f"the {port} is given two shapes.")
        self._set(wanted | given)

    def _named(self, inputs: list[Port], name: str) -> list[Port]:
        if not name:
            if len(inputs) != 1:
                raise RequestError(
                    "--input-shape needs NAME=SHAPE, as the model has several inputs."
                )
            return inputs
        is_result = any(out.name == name for op in self.model.ops() for out in op.outputs)
        if is_result and not any(name in port.names for port in inputs):
            raise RequestError(
                f"--input-shape goes by the inputs of the uncut model, and '{name}' is none. "
                "Pin those, or cut first and pin it in a second run."
            )
        return named(inputs, name, "input")

    def pin_to_stored(self) -> Iterator[str]:
        """For TFLite Micro, which takes every size from the placeholders in the file."""
        dynamic = [port for port in ports(self.model, "input") if not is_static(port.tensor.shape)]
        is_batch_alone = all(is_static((port.tensor.shape or ())[1:]) for port in dynamic)
        if not dynamic or (is_batch_alone and all(map(_runs_as_stored, self.model.ops()))):
            return
        self._is_guessed = True
        self._set({port: tuple(map(abs, port.tensor.stored_shape)) for port in dynamic})
        for port in dynamic:
            yield (
                f"The {port} is pinned to {list(port.tensor.shape or ())}, as TFLite Micro "
                "runs it; --input-shape gives another size."
            )

    def _batched(self, inputs: list[Port], batch: int) -> dict[Port, Shape]:
        """The inputs with a dynamic first axis, or in a graph without any, those where it is 1."""
        dynamic = {port.graph for port in inputs if (port.tensor.shape or ())[:1] == (-1,)}
        return {
            port: (batch, *shape[1:])
            for port in inputs
            if (shape := port.tensor.shape)
            and shape[0] in ((-1,) if port.graph in dynamic else (1, batch))
        }

    def _set(self, wanted: Mapping[Port, Shape]) -> None:
        if not wanted:
            return
        if not self.shapes:
            self._remember()
        for port, shape in wanted.items():
            graph, tensor = port.graph, port.tensor
            self.pinned.add(tensor)
            tensor.shape = shape
            if tensor.origin is not None:
                self.shapes.setdefault(graph, {})[tensor.origin] = shape
        self._spoilt = _downstream(self.model, self._faults())

    def _remember(self) -> None:
        """What held at the old shapes."""
        self._old_faults = analyze(self.model)
        ops = list(self.model.ops())
        self._flattening = set(filter(_keeps_samples_apart, ops))
        self._depths = {op: _depth(op) for op in ops if op.kind in _CONVS and not op.is_opaque}
        self._single = {t for op in ops for t in op.outputs if (t.shape or ())[:1] == (1,)}

    def _faults(self) -> dict[Op, str]:
        """Carries the shapes through, and returns the ops that cannot follow, in order."""
        found = analyze(self.model)
        faults = {}
        for op in (op for op in self.model.ops() if op not in self._old_faults):
            if fault := self._misuse(op) or found.get(op) or _fit_state(op):
                faults[op] = fault
        return faults

    def _misuse(self, op: Op) -> str | None:
        """A kernel accepts these shapes, and computes something else with them."""
        if op in self._flattening:
            is_known = is_static(op.input(0).shape) and is_static(op.out.shape)
            if is_known and not _keeps_samples_apart(op):
                return "its fixed size would mix the elements of different samples"
        depth = self._depths.get(op, -1)
        if depth != -1 and (op.input(0).shape or (-1,))[-1] not in (-1, depth):
            return f"its weights are made for {depth} channels"
        return None

    def require_consistent(self, changes_layout: bool = False) -> None:
        if not self.shapes:
            return
        inputs = (port.tensor for port in ports(self.model, "input"))
        before_cut = [self._spoilt[tensor] for tensor in inputs if tensor in self._spoilt]
        for op, fault in before_cut or self._faults().items():
            if self._is_guessed:
                raise RequestError(
                    f"TFLite Micro would run the model at the sizes in its file, which {op} cannot "
                    f"take: {fault}. Give the true sizes with --input-shape."
                )
            where, way_out = (", before the cut,", _CUT_FIRST) if before_cut else ("", _CUT_BEFORE)
            raise RequestError(
                f"{op}{where} cannot follow the new input shape: {fault}. "
                f"{_OLD_LAYOUT * changes_layout}{way_out}"
            )

    def declare(self) -> Iterator[str]:
        """Store what is now known of every shape, and name what stays dynamic."""
        if not self.shapes:
            return
        self.require_consistent()
        for graph in self.model.graphs:
            for tensor in (tensor for tensor in graph.tensors() if not tensor.is_constant):
                redeclare(tensor)
            declare_new_shapes(graph.ops)
        for port in ports(self.model, "output") if self._batch not in (None, 1) else ():
            if port.tensor in self._single and (port.tensor.shape or ())[:1] == (1,):
                yield f"The {port} does not follow the batch: its first axis is still 1."
        causes = list(self._causes())
        yield from causes[:_MAX_NAMED]
        if len(causes) > _MAX_NAMED:
            yield f"{len(causes) - _MAX_NAMED} more ops or inputs leave a size dynamic."

    def _causes(self) -> Iterator[str]:
        for port in ports(self.model, "input"):
            if not is_static(port.tensor.shape):
                yield f"The {port} is still dynamic; --input-shape pins it."
        for op in self.model.ops():
            is_open = any(
                tensor.dtype.bits and not is_static(tensor.shape) for tensor in op.outputs
            )
            if is_open and all(is_static(t.shape) or not t.dtype.bits for t in op.operands):
                cause = "only its kernel knows it" if op.is_custom else "it depends on the data"
                yield f"A size of {op} stays dynamic: {cause}."


def redeclare(tensor: Tensor) -> None:
    """Store its shape as it is now known. A producer can tell the placeholders later."""
    shape, declared = tensor.shape, tensor.declared
    if shape is None or (declared and declared.claim == shape):
        return
    if tensor.producer and not tensor.producer.is_opaque and not is_static(shape):
        tensor.declared = None
    else:
        tensor.declared = declared_with(shape, tensor.stored_shape)


def declared_with(shape: Shape, stored: Shape) -> Declared:
    """Each dynamic size keeps its placeholder."""
    if len(shape) != len(stored):
        return Declared.of(shape)
    sizes = zip(shape, stored, strict=True)
    return Declared.of(shape, tuple(held if size == -1 else size for size, held in sizes))


def _runs_as_stored(op: Op) -> bool:
    """Converters store 1 for every dynamic size, even for one that is twice another."""
    if op.kind == "SHAPE":
        return False
    if all(is_static(tensor.shape) for tensor in op.outputs):
        return True
    return _from_placeholders(op) == [tensor.stored_shape for tensor in op.outputs]


def sized_by_data(model: Model) -> list[Op]:
    """The ops whose size no static input settles, such as a SLICE by a loop's counter."""
    if not all(is_static(port.tensor.shape) for port in ports(model, "input")):
        return []
    open_ended = (
        op
        for op in model.ops()
        if not op.is_opaque and -1 in (op.out.shape or ()) and not _is_declared_static(op.out)
    )
    return [op for op in open_ended if -1 in (_from_placeholders(op)[0] or ())]


def _is_declared_static(tensor: Tensor) -> bool:
    return tensor.declared is not None and is_static(tensor.declared.claim or None)


def _from_placeholders(op: Op) -> list[Shape | None]:
    """The shapes that an op gives for the stored shapes of its inputs."""
    inputs = [t if t is None or t.is_constant else t.like(t.stored_shape) for t in op.inputs]
    infer(trial := op.replace(inputs, [tensor.like() for tensor in op.outputs]))
    return [tensor.shape for tensor in trial.outputs]


def _fitted(port: Port, shape: Shape) -> Shape:
    if (present := port.tensor.shape) and len(present) != len(shape):
        raise RequestError(
            f"the {port} has the shape {list(present)}, so it takes {len(present)} sizes."
        )
    if any(new == -1 != old for old, new in zip(present or shape, shape, strict=True)):
        raise RequestError(
            f"-1 keeps a size dynamic, and the {port} has the shape {list(present or ())}."
        )
    return shape


def _downstream(model: Model, faults: Mapping[Op, str]) -> dict[Tensor, tuple[Op, str]]:
    """Each tensor that is computed from a faulty op, with the first such op and its fault."""
    spoilt: dict[Tensor, tuple[Op, str]] = {}
    for op in model.ops() if faults else ():
        causes = [spoilt[tensor] for tensor in op.operands if tensor in spoilt]
        if causes or op in faults:
            spoilt |= dict.fromkeys(op.outputs, causes[0] if causes else (op, faults[op]))
    return spoilt


def _depth(conv: Op) -> int:
    """With a multiple of these channels, it would become a grouped convolution."""
    depth, taken = ((conv.input(at).shape or (-1,))[-1] for at in (0, 1))
    if depth != -1:
        return depth
    return taken if conv.kind == "CONV_2D" else -1


def _fit_state(op: Op) -> str | None:
    """Give a recurrent op's dynamic state its batch. Returns a fault if that is fixed otherwise."""
    if op.kind not in _RECURRENT or not (x := op.input(0).shape):
        return None
    batch = x[1] if op.options.get("time_major") and len(x) == 3 else x[0]
    for state in (tensor for tensor in op.operands if tensor.is_variable):
        if batch == -1 or not state.shape or len(state.shape) != 2:
            continue
        if state.shape[0] == -1:
            state.shape = (batch, state.shape[1])
        elif state.shape[0] != batch:
            return f"its state is made for a batch of {state.shape[0]}"
    return None


def _keeps_samples_apart(op: Op) -> bool:
    """Whether a RESHAPE or FULLY_CONNECTED gives one row for each sample.

    With a -1 first, it would take a larger image as a larger batch, and raise no error.
    """
    if op.kind not in ("RESHAPE", "FULLY_CONNECTED") or op.is_opaque:
        return False
    before, after = op.input(0).shape or (), op.out.shape or ()
    if len(before) < 2 or len(after) < 2:
        return False
    if is_static(before) and is_static(after):
        return before[0] == after[0]
    row = math.prod(after[1:] if op.kind == "RESHAPE" else (op.input(1).shape or ())[1:])
    return is_static(before[1:]) and math.prod(before[1:]) == row
