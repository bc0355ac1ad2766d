"""What the tests of interface edits share."""

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tflite_post.format import write
from tflite_post.ir import Model, Signature


def edited(model, **options):
    result = tflite_post.optimize(model, **options)
    assert result.report.check.verdict in ("identical", "within tolerance"), result.report
    return result


def refusal(model, **options):
    with pytest.raises(tflite_post.RequestError) as caught:
        tflite_post.optimize(model, **options)
    return str(caught.value)


def ends(model, field="name"):
    """That field of each input, and of each output."""
    loaded = oracle.interpreter(model)
    sides = loaded.get_input_details(), loaded.get_output_details()
    return tuple([np.asarray(details[field]).tolist() for details in side] for side in sides)


def keys(model, signature="serving_default"):
    """The name of the tensor behind each key, for the inputs and for the outputs."""
    runner = oracle.interpreter(model).get_signature_runner(signature)
    sides = runner.get_input_details(), runner.get_output_details()
    return tuple({key: details["name"] for key, details in side.items()} for side in sides)


def notes(result):
    return "\n".join(result.report.notes)


def with_signatures(**parts):
    """One model from a net and its output for each key."""
    model = Model([net.model(y).graphs[0] for net, y in parts.values()])
    for key, (net, y) in parts.items():
        model.signatures.append(Signature(key, net.graph, {"x": net.x}, {"y": y}))
    return bytes(write(model))
