"""TFLite Micro, with the kernels of any vendor that we know."""

from tflite_post.ir import Op
from tflite_post.runtime.session import Kernels
from tflite_post.targets.cpu import BUILTIN_KERNELS
from tflite_post.targets.device import Device
from tflite_post.targets.micro import kernels
from tflite_post.targets.target import Requirement, Target

VENDORS = (kernels.REFERENCE_KERNELS, kernels.CMSIS_NN, kernels.ESP_NN, kernels.XTENSA)


def _why_not(op: Op) -> str | None:
    if op.label in kernels.MICRO_CUSTOM_OPS:
        return None
    if not kernels.is_known_to_micro(op.kind):
        return "TFLite Micro has no kernel for it"
    if not kernels.runs_on_micro(op):
        return "TFLite Micro has no kernel for these types or options"
    # Not Xtensa: converters give most dense layers a scale per channel, and no exact form lacks it.
    return kernels.CMSIS_NN.complaint(op) or kernels.ESP_NN.complaint(op)


MICRO = Target(
    "micro",
    # Users try such a model on LiteRT too, where it may be slow but not wrong.
    devices=(*VENDORS, Device("LiteRT", (), BUILTIN_KERNELS.graph_limits)),
    requirements=[Requirement("TFLite Micro", _why_not)],
    watched=[kernels.XTENSA],
    kernels=(Kernels.MICRO,),
    pins_sizes=True,
    has_static_shapes=True,
    plans_memory=True,
    loads_outside_buffers=False,
)
