"""Brings what a model already has within a target, or says why it cannot."""

from collections import Counter
from collections.abc import Iterator

from tflite_post.analysis.resizing import open_shapes, resizable_inputs
from tflite_post.diagnostic import Diagnostic
from tflite_post.errors import RequestError
from tflite_post.ir import Model, Op, is_static
from tflite_post.ops.versions import is_overstated, required_version
from tflite_post.passes.interface.static_shapes import sized_by_data
from tflite_post.passes.legalize import LOWERINGS
from tflite_post.passes.legalize.routes import Routes
from tflite_post.passes.state import State, model_pass
from tflite_post.rewrite import Fidelity, Rule
from tflite_post.rewrite.engine import Engine
from tflite_post.rewrite.rule import GraphPass, LocalRule
from tflite_post.targets.target import Target, describe
from tflite_post.views import Linear

_MAX_LISTED = 12
_MAX_BYTES_INSIDE = 2**31 - 1


@model_pass(lambda state: state.target.requirements and not state.frozen, requested=True)
def correct_version(state: State) -> None:
    """a version higher than the op needs  =>  the one that it needs"""
    for graph in state.model.graphs:
        for op in graph.ops:
            if not state.target.supports(op) and is_overstated(op):
                op.version = required_version(op)
                state.log.record(VERSION_RULE.name, VERSION_RULE.fidelity, graph, [op])


VERSION_RULE = Rule(correct_version.run, Fidelity.EXACT, family="lowerings")


@model_pass(lambda state: state.target.requirements, requested=True)
def legalize(state: State) -> Iterator[str]:
    """Raises RequestError with every op that has no equivalent."""
    model, target, obstacles = state.model, state.target, dict[object, Diagnostic]()
    if not state.frozen:
        with resizable_inputs(model, open_shapes(model, state.shapes.pinned)):
            _lower(state)
        at_any_size = len(state.log.sites)
        obstacles = {diagnostic.place: diagnostic for diagnostic in _lower(state)}
        if len(state.log.sites) > at_any_size:
            state.shapes.pin_as_declared()
            yield f"To fit {target}, the result takes only the sizes that the file states."
    failures = Counter(
        (form_of(op), f"{why}, and {obstacles[op]}" if op in obstacles else why)
        for op, why in unsupported_ops(model, target)
    )
    if failures:
        raise RequestError(f"the model does not fit {target}. {' '.join(_listed(failures))}")
    if target.has_static_shapes and not state.frozen:
        yield from _store_shapes(model, target)
    for device in target.watched:
        for complaint in dict.fromkeys(filter(None, map(device.complaint, model.ops()))):
            yield f"{complaint}, which the model has."
    if not target.loads_outside_buffers:
        yield from _move_buffers_inside(model, target)


def _lower(state: State) -> list[Diagnostic]:
    rules = (rule for rule in (*state.target.rules, *LOWERINGS) if isinstance(rule, LocalRule))
    routes = Routes(state.target, (r for r in rules if r.name not in state.policy.disabled))
    engine = Engine(state.model, state.policy._replace(must_gain=True), state.log)
    return engine.run([GraphPass(routes.legalize, Fidelity.EXACT)])


def unsupported_ops(model: Model, target: Target) -> Iterator[tuple[Op, str]]:
    """Each with the reason."""
    yield from ((op, why) for op in model.ops() if (why := target.why_unsupported(op)))
    for op in sized_by_data(model) if target.has_static_shapes else ():
        yield op, f"its size depends on the data, and {target} has only fixed sizes"


def form_of(op: Op) -> str:
    """With the form of its weights, where that may be what a target lacks."""
    if not (linear := Linear.of(op)):
        return describe(op)
    quant = linear.weights.quant
    forms = {
        "sparse": linear.weights.extras.sparsity,
        "per-channel": op.kind == "FULLY_CONNECTED" and quant and quant.per_channel,
        "dynamic-range": linear.is_hybrid,
    }
    return " ".join([*(word for word, holds in forms.items() if holds), describe(op)])


def _listed(failures: Counter[tuple[str, str]]) -> Iterator[str]:
    for (what, reason), count in failures.most_common(_MAX_LISTED):
        yield f"{what} ({count} op{'s' * (count > 1)}): {reason}."
    if len(failures) > _MAX_LISTED:
        yield f"And {len(failures) - _MAX_LISTED} more."


def _store_shapes(model: Model, target: Target) -> Iterator[str]:
    """LiteRT works out a shape that the file leaves open or has wrong. Such a target cannot."""
    results = (tensor for op in model.ops() for tensor in op.outputs)
    stale = [t for t in results if is_static(t.shape) and t.shape != t.stored_shape]
    for tensor in stale:
        tensor.declared = None
    if stale:
        yield f"Stored shapes are put right for {target}: {len(stale)} in all."


def _move_buffers_inside(model: Model, target: Target) -> Iterator[str]:
    if model.external_buffers:
        raise RequestError(f"{target} cannot load weights from other files, as this model does.")
    outside = [op for op in model.ops() if op.extras.custom_options_outside]
    if not (model.weights_outside or outside or model.get_metadata("buffer_location") is not None):
        return
    buffers = {tensor.data for op in model.ops() for tensor in op.operands}
    if sum(len(buffer or ()) for buffer in buffers) > _MAX_BYTES_INSIDE:
        raise RequestError(f"{target} cannot load a model of over 2 GiB.")
    for op in outside:
        op.extras = op.extras._replace(custom_options_outside=False)
    model.weights_outside = False
    model.set_metadata("buffer_location", None)
    yield f"The weights have moved inside the flatbuffer, where {target} looks for them."
