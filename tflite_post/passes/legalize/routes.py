"""Finds a way from an unsupported op to supported ones, which may take several lowerings."""

from collections.abc import Iterable, Iterator, Mapping

from tflite_post.analysis.inference import declare_new_shapes, infer
from tflite_post.ir import Graph, Op, Tensor, is_static
from tflite_post.ops.versions import required_version
from tflite_post.rewrite import DeclinedError, Fidelity, Proposal, Refusal, emit, require
from tflite_post.rewrite.build import can_spell
from tflite_post.rewrite.pattern import Matcher
from tflite_post.rewrite.rule import LocalRule
from tflite_post.targets import Target

_MAX_STEPS = 4  # from an op to its equivalent, and on to the equivalents of that one's ops
_NEEDS_STATIC = "its equivalent needs static sizes", "--batch or --input-shape"


class Routes:
    def __init__(self, target: Target, lowerings: Iterable[LocalRule]) -> None:
        self.target = target
        self.matcher = Matcher({lowering: lowering.pattern for lowering in lowerings})

    def legalize(self, graph: Graph) -> Iterator[Proposal | Refusal]:
        """Proposes each route whole, since the ops on its way need not be supported."""
        for op in list(graph.ops):
            if op in graph.ops and not op.is_opaque and not self.target.supports(op):
                try:
                    if route := self._route(op):
                        yield route._replace(values=_with_own_ops(graph, route))
                    else:
                        require(not self._has_route_at_static_sizes(op), *_NEEDS_STATIC)
                except DeclinedError as obstacle:
                    yield Refusal.of(op, obstacle)

    def _route(self, op: Op, taken: tuple[LocalRule, ...] = ()) -> Proposal | None:
        """Raises where an op has an equivalent that cannot be used."""
        routes, obstacles = list[Proposal](), list[DeclinedError]()
        for lowering, match in self.matcher.matches(op) if len(taken) < _MAX_STEPS else ():
            try:
                if lowering not in taken and (first := lowering.propose(op, match)):
                    routes += filter(None, [self._completed(first, (*taken, lowering))])
            except DeclinedError as obstacle:
                obstacles.append(obstacle)
        if obstacles and not routes:
            raise obstacles[0]
        return min(routes, key=self._preference, default=None)

    def _completed(self, first: Proposal, taken: tuple[LocalRule, ...]) -> Proposal | None:
        """With each new op lowered in turn. New ops belong to no graph, and so may be rewired."""
        steps, onward = [(taken[-1], first.is_exact)], dict[Tensor, Tensor]()
        for op in _new_ops(first):
            op.inputs = [tensor and onward.get(tensor, tensor) for tensor in op.inputs]
            op.version = required_version(op)
            declare_new_shapes([op])
            if not self.target.supports(op):
                if (route := self._route(op, taken)) is None:
                    return None
                steps += route.steps
                onward |= route.values
        values = {old: onward.get(value, value) for old, value in first.values.items()}
        return Proposal(first.site, values, steps=steps)

    def _preference(self, route: Proposal) -> tuple[bool, Fidelity, int]:
        """One that brings in nothing wrong, then the most faithful, then the shortest."""
        before, after = self.target.cost([route.site]), self.target.cost(_new_ops(route))
        rounding = (rule.fidelity for rule, is_exact in route.steps if not is_exact)
        return (
            bool(after.added_wrongs(before)),
            max(rounding, default=Fidelity.EXACT),
            len(route.steps),
        )

    def _has_route_at_static_sizes(self, op: Op) -> bool:
        if all(is_static(tensor.shape) for tensor in op.operands):
            return False
        trial = op.replace([t and _static(t) for t in op.inputs], [t.like() for t in op.outputs])
        return infer(trial) is None and self._route(trial) is not None


def _static(tensor: Tensor) -> Tensor:
    """Dynamic sizes become 2, since a 1 would broadcast."""
    if tensor.shape is None or is_static(tensor.shape):
        return tensor
    return tensor.like(tuple(2 if size == -1 else size for size in tensor.shape))


def _with_own_ops(graph: Graph, route: Proposal) -> Mapping[Tensor, Tensor]:
    """An output of the model needs an op that writes it, if only a copy."""
    values = dict(route.values)
    for old, value in values.items():
        if graph in old.readers and (value.is_constant or value.readers):
            require(can_spell(value.shape), *_NEEDS_STATIC)
            values[old] = emit("RESHAPE", value, value.shape)
    return values


def _new_ops(proposal: Proposal) -> list[Op]:
    """Those between the inputs of its site and its values, in running order."""
    found: dict[Op, None] = {}

    def visit(tensor: Tensor) -> None:
        op = tensor.producer
        if op and op not in found and not tensor.readers and tensor not in proposal.site.inputs:
            for operand in op.operands:
                visit(operand)
            found[op] = None

    for value in proposal.values.values():
        visit(value)
    return list(found)
