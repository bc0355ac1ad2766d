"""One entry graph of a model, run from the very bytes of its file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tflite_post.format import ModelFile
from tflite_post.ir import Array, Graph, Model, Tensor
from tflite_post.runtime.sandbox import RunError
from tflite_post.runtime.session import Engine, Kernels, Session


class Subject(NamedTuple):
    model: Model
    file: ModelFile


class Whole:
    def __init__(
        self,
        subject: Subject,
        graph: Graph,
        engine: Engine,
        kernels: Kernels,
        keep_all: bool = False,
    ) -> None:
        self.subject, self.graph, self.engine = subject, graph, engine
        self.kernels, self.keep_all = kernels, keep_all
        self.number = subject.model.graphs.index(graph)
        self.session: Session | None = None
        self.feeds: Mapping[Tensor, Array] = {}

    def run(self, feeds: Mapping[Tensor, Array]) -> None:
        """State lasts from run to run, until one fails."""
        session, self.session, self.feeds = self.session, None, feeds
        session = session or self.engine.open(self.subject.file, self.kernels, self.keep_all)
        if any(tensor not in feeds for tensor in self.graph.inputs):
            raise RunError("an input cannot be made")
        if self.number == 0:
            session.run({tensor.origin or 0: feeds[tensor] for tensor in self.graph.inputs})
        else:
            signature = self.subject.model.signatures_of(self.graph)[0]
            keyed = {key: feeds[t] for key, t in signature.inputs.items() if t in feeds}
            session.run_signature(signature.key, keyed)
        self.session = session

    def get(self, tensor: Tensor | None) -> Array | None:
        if tensor is None:
            return None
        if tensor in self.feeds:
            return self.feeds[tensor]
        if self.session is None or not (self.keep_all or self.graph in tensor.readers):
            return None
        if not tensor.dtype.is_plain and tensor.dtype.label != "string":
            return None
        return self.session.read(tensor.origin or 0, self.number)
