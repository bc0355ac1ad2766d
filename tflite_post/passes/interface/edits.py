"""The passes that change a model's interface, each at the user's request.

Most runs want none of them, so each imports its own code.
"""

from collections.abc import Iterator

from tflite_post.analysis.compiled import is_sealed
from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.errors import RequestError
from tflite_post.ir.ports import SIDES
from tflite_post.passes.interface import names
from tflite_post.passes.state import State, given, model_pass
from tflite_post.rewrite.engine import Engine


@model_pass(given("signature"), requested=True)
def keep_signature(state: State) -> Iterator[str]:
    from tflite_post.passes.interface import cuts

    return cuts.keep_signature(state.model, state.options.signature or "")


def _pins_every_size(state: State) -> object:
    return state.options.batch or state.request.budget or state.has_plan or state.target.pins_sizes


@model_pass(lambda state: _pins_every_size(state) or state.request.input_shapes, requested=True)
def pin_shapes(state: State) -> Iterator[str]:
    options, request, shapes = state.options, state.request, state.shapes
    if _pins_every_size(state):
        shapes.pin_as_declared()
    if options.batch or request.input_shapes:
        yield from shapes.pin(options.batch, request.input_shapes)
    if state.target.has_static_shapes and not state.frozen:
        yield from shapes.pin_to_stored()


@model_pass(lambda state: state.request.input_names or state.request.output_names, requested=True)
def choose_ends(state: State) -> Iterator[str]:
    from tflite_post.passes.interface import cuts

    return cuts.choose_ends(state.model, state.request.input_names, state.request.output_names)


@model_pass(lambda state: state.shapes.shapes)
def check_shapes(state: State) -> None:
    """After the cut, which may remove an op that cannot follow a new shape."""
    changes_layout = state.options.drop_input_transpose and bool(state.request.input_shapes)
    state.shapes.require_consistent(changes_layout)


@model_pass(given("drop_preprocessing", *(f"drop_{s}_transpose" for s in SIDES)), requested=True)
def drop_ends(state: State) -> Iterator[str]:
    from tflite_post.passes.interface import dropping

    model = state.model
    wishes = state.options.drop_preprocessing, state.options.drop_input_transpose
    if any(wishes):
        engine = Engine(model, state.policy, state.log)
        yield from dropping.at_inputs(model, *wishes, state.metadata.descriptions, engine)
    if state.options.drop_output_transpose:
        yield from dropping.at_outputs(model, Engine(model, state.policy, state.log))


@model_pass(given("strip_io", "input_type", "output_type", "strip_lce_dequantize"), requested=True)
def set_types(state: State) -> Iterator[str]:
    from tflite_post.passes.interface import io_types, larq

    model, options = state.model, state.options
    yield from io_types.set_io_types(model, state.request.types, options.strip_io, state.frozen)
    if options.strip_lce_dequantize:
        yield from larq.strip_lce_dequantize(model)


@model_pass(lambda state: state.fulfilled or state.shapes.shapes)
def store_shapes(state: State) -> Iterator[str]:
    yield from state.shapes.declare()
    for graph in state.edited:
        declare_new_shapes(graph.ops)
    if state.fulfilled and not (state.has_plan or state.request.budget):
        state.ceiling.settle_arena()


@model_pass(lambda state: state.request.new_names or state.options.signature_names, requested=True)
def rename(state: State) -> None:
    if is_sealed(state.model):
        raise RequestError(f"no name can change, since {state.frozen}.")
    names.rename(state.model, state.request.new_names, state.options.signature_names)
