"""A whole model: graphs, signatures, and all that travels with them."""

from collections.abc import Iterator, Sequence

from tflite_post.ir.graph import Graph
from tflite_post.ir.op import Op
from tflite_post.ir.tensor import Buffer, Tensor


class Signature:
    """A named way into a graph, with keys for its inputs and outputs."""

    def __init__(
        self, key: str, graph: Graph, inputs: dict[str, Tensor], outputs: dict[str, Tensor]
    ) -> None:
        self.key = key
        self.graph = graph
        self.inputs = inputs
        self.outputs = outputs


class Model:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.graphs = list(graphs)
        self.signatures: list[Signature] = []
        self.description: str | None = None
        self.metadata: list[tuple[str, Buffer | None]] = []
        self.unnamed_metadata: list[Buffer | None] = []
        self.external_buffers: tuple[bytes, ...] = ()
        self.external_buffer_groups: tuple[bytes, ...] = ()
        self.weights_outside = False  # behind the flatbuffer, as files over 2 GB need
        self.archive = b""  # the zip of associated files
        self.trailer = b""  # whatever else was appended

    def ops(self) -> Iterator[Op]:
        for graph in self.graphs:
            yield from graph.ops

    @property
    def entries(self) -> list[Graph]:
        """The graphs that users call: the first, and those with a signature."""
        return list(dict.fromkeys([self.graphs[0], *(s.graph for s in self.signatures)]))

    def reachable(self, roots: Sequence[Graph]) -> list[Graph]:
        """These graphs and all that they call, each after a caller."""
        found = dict.fromkeys(roots)
        pending = list(found)
        for graph in pending:
            for callee in (callee for op in graph.ops for callee in op.options.graphs):
                if callee not in found:
                    found[callee] = None
                    pending.append(callee)
        return pending

    def by_calls(self) -> list[Graph]:
        """All graphs, from the entries on."""
        return list(dict.fromkeys([*self.reachable(self.entries), *self.graphs]))

    def signatures_of(self, graph: Graph) -> list[Signature]:
        return [signature for signature in self.signatures if signature.graph is graph]

    def get_metadata(self, name: str) -> bytes | None:
        for key, payload in self.metadata:
            if key == name:
                return bytes(payload.view) if payload else b""
        return None

    def set_metadata(self, name: str, payload: bytes | None) -> None:
        """Change an entry where it stands, add it, or drop it for None."""
        if payload is None:
            self.metadata = [entry for entry in self.metadata if entry[0] != name]
        elif self.get_metadata(name) is None:
            self.metadata.append((name, Buffer(payload)))
        else:
            self.metadata = [(k, Buffer(payload) if k == name else v) for k, v in self.metadata]
