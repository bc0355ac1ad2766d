"""Drops ops at a model's ends. Each note says what the caller must now do in their place."""

from tflite_post.errors import RequestError
from tflite_post.ir import Model
from tflite_post.ir.ports import ports
from tflite_post.passes.interface.descriptions import Descriptions
from tflite_post.passes.interface.dropping.preprocessing import drop_steps, leading_steps
from tflite_post.passes.interface.dropping.transposes import drop_transposes
from tflite_post.rewrite.engine import Engine


def at_inputs(
    model: Model, preprocessing: bool, transposes: bool, descriptions: Descriptions, engine: Engine
) -> list[str]:
    """With both wishes, a TRANSPOSE may lie before, among or behind the preprocessing."""
    notes, has_preprocessing, has_transpose = [], False, False
    for port in ports(model, "input"):
        steps = leading_steps(port, transposes) if preprocessing else []
        recipe = drop_steps(port, steps, descriptions) if steps else []
        order = drop_transposes(port, engine) if transposes else None
        if order:
            recipe.append(f"transpose by {list(order)}")
        if recipe:
            notes.append(f"For the {port}, the caller must now {'; then '.join(recipe)}.")
        has_preprocessing |= bool(steps)
        has_transpose |= bool(order) or any(step.perm for step in steps)
    if preprocessing and not has_preprocessing:
        raise RequestError(
            "--drop-preprocessing found no cast, reshape, one-hot, UNIQUE or "
            "normalization that alone reads an input."
        )
    if transposes and not has_transpose:
        raise RequestError("--drop-input-transpose found no input that only a TRANSPOSE reads.")
    return notes


def at_outputs(model: Model, engine: Engine) -> list[str]:
    notes = [
        f"For the old {port}, the caller must now transpose by {list(order)}."
        for port in ports(model, "output")
        if (order := drop_transposes(port, engine))
    ]
    if not notes:
        raise RequestError("--drop-output-transpose found no output that comes from a TRANSPOSE.")
    return notes
