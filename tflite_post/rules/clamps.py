"""Activations and clips. One interval stands for them all."""

from __future__ import annotations

from tflite_post.analysis.ranges import honours_activation, stored_bounds
from tflite_post.ir import Activation, Tensor
from tflite_post.rewrite import Fidelity, known, redo, require, require_unshared, rule
from tflite_post.rules.views import Activated, Clamp

_FUSABLE = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


@rule(Fidelity.EXACT)
def fuse_activation(producer: Activated, clamp: Clamp) -> Tensor:
    """conv -> relu  =>  conv[relu]"""
    require_unshared(producer.out)
    require(honours_activation(producer.op), "not every runtime clamps this type in the kernel")
    require(not clamp.requantizes, "the activation also requantizes")
    present = known(producer.activation, "the op already has an activation that is no clamp")
    bounds = stored_bounds(present, clamp.out).clamped(clamp.bounds)
    fitting = (name for name in _FUSABLE if stored_bounds(name, clamp.out) == bounds)
    name = known(next(fitting, None), "no fused activation has these bounds")
    return redo(producer.op, fused_activation_function=Activation[name].value)
