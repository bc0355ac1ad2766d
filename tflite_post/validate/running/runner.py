"""One entry graph of a model, run from start to end."""

from __future__ import annotations

from typing import NamedTuple

from tflite_post.format import ModelFile, load, read, write
from tflite_post.format.indexed_metadata import MEMORY_PLAN
from tflite_post.ir import Array, DType, Graph, Model, Tensor
from tflite_post.runtime.pieces import Pieces, has_stand_in_kernel
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Engine, Kernels, Session
from tflite_post.validate.inputs.samples import Feeds


class Entry(NamedTuple):
    model: Model
    graph: Graph
    file: ModelFile
    engine: Engine

    @property
    def needs_own_kernels(self) -> bool:
        return any(map(has_stand_in_kernel, self.graph.ops))

    def without_plan(self) -> Entry:
        """The first graph of a copy that has no memory plan."""
        model = read(load(self.file))
        model.set_metadata(MEMORY_PLAN, None)
        file = bytes(write(model))
        model = read(file)
        return Entry(model, model.graphs[0], file, self.engine)

    def load(self) -> None:
        self.engine.open(self.file, Kernels.BUILTIN).allocate()

    def start(self, kernels: Kernels, keep_all: bool = False) -> Runner:
        if kernels is not Kernels.OWN:
            return Runner(self, kernels, keep_all)
        return (OpByOpRunner if self.needs_own_kernels else Runner)(self, Kernels.BUILTIN, keep_all)


class Runner:
    """Runs the very bytes of the file. State lasts from run to run, until `reset` or a failure."""

    def __init__(self, entry: Entry, kernels: Kernels, keep_all: bool) -> None:
        self.entry, self.kernels, self.keep_all = entry, kernels, keep_all
        self.number = entry.model.graphs.index(entry.graph)
        self.session: Session | None = None
        self.values: dict[Tensor, Array] = {}

    def reset(self) -> None:
        self.session = None

    def run(self, feeds: Feeds) -> None:
        model, graph, file, engine = self.entry
        session, self.session, self.values = self.session, None, dict(feeds)
        session = session or engine.open(file, self.kernels, self.keep_all)
        if any(tensor not in feeds for tensor in graph.inputs):
            raise RunError("an input cannot be made")
        if self.number == 0:
            session.run({tensor.origin or 0: feeds[tensor] for tensor in graph.inputs})
        else:
            signature = model.signatures_of(graph)[0]
            keyed = {key: feeds[t] for key, t in signature.inputs.items() if t in feeds}
            session.run_signature(signature.key, keyed)
        self.session = session

    def again(self, kernels: Kernels) -> Runner:
        """A new run on the same inputs."""
        other = self.entry.start(kernels)
        other.run(self.values)
        return other

    def get(self, tensor: Tensor, borrow: bool = False) -> Array | None:
        """A borrowed value is no copy, and must be let go before the next run."""
        if tensor in self.values:
            return self.values[tensor]
        # A loop does not write the results that nothing reads.
        is_written = tensor.readers or not (tensor.producer and tensor.producer.options.graphs)
        is_kept = (self.keep_all and is_written) or self.entry.graph in tensor.readers
        is_readable = tensor.dtype.is_plain or tensor.dtype is DType.STRING
        if not (self.session and is_kept and is_readable):
            return None
        return self.session.read(tensor.origin or 0, self.number, borrow and tensor.dtype.is_plain)


class OpByOpRunner(Runner):
    """For a graph with Larq or Flex ops, which numpy computes between the builtin ones."""

    def run(self, feeds: Feeds) -> None:
        self.values = dict(feeds)
        failures = Pieces(self.entry.engine, self.values).run(self.entry.graph.ops).failures
        for error in failures.values():
            raise error
