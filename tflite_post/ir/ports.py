"""A model's inputs and outputs, and the names by which users know them."""

from typing import Literal, NamedTuple, TypeAlias

from tflite_post.errors import RequestError, suggest
from tflite_post.ir import Graph, Model, Signature, Tensor

Side: TypeAlias = Literal["input", "output"]
SIDES: tuple[Side, Side] = ("input", "output")


class Port(NamedTuple):
    graph: Graph
    side: Side
    tensor: Tensor
    keys: tuple[str, ...]  # in the graph's signatures
    is_called: bool = False  # whether an op calls the graph too, and relies on its ends

    @property
    def names(self) -> tuple[str, ...]:
        return (self.tensor.name, *self.keys)

    def __str__(self) -> str:
        if name := next(filter(None, self.names), None):
            return f"{self.side} '{name}'"
        return f"{self.side} {ends(self.graph, self.side).index(self.tensor)}"


def ends(graph: Graph, side: Side) -> list[Tensor]:
    return graph.inputs if side == "input" else graph.outputs


def keyed(signature: Signature, side: Side) -> dict[str, Tensor]:
    return signature.inputs if side == "input" else signature.outputs


def called_graphs(model: Model) -> set[Graph]:
    return {callee for op in model.ops() for callee in op.options.graphs}


def ports(model: Model, side: Side) -> list[Port]:
    """Those of every graph that users call, in order."""
    found, called = [], called_graphs(model)
    for graph in model.entries:
        keys: dict[Tensor, list[str]] = {tensor: [] for tensor in ends(graph, side)}
        for signature in model.signatures_of(graph):
            for key, tensor in keyed(signature, side).items():
                keys.get(tensor, []).append(key)
        for tensor, own in keys.items():
            found.append(Port(graph, side, tensor, tuple(dict.fromkeys(own)), graph in called))
    return found


def named(candidates: list[Port], name: str, what: str) -> list[Port]:
    """A name can fit one port in each signature. A tensor's own name comes before a key."""
    found = [port for port in candidates if port.tensor.name == name]
    graphs = {port.graph for port in found}
    found += [port for port in candidates if name in port.keys and port.graph not in graphs]
    if not found:
        choices = (known for port in candidates for known in port.names)
        raise RequestError(f"the model has no {what} '{name}'. {suggest(name, choices)}")
    return found
