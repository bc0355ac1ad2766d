"""Where a model has to run, and what each device there can do. A new target is one entry here."""

from tflite_post.targets.cpu import BUILTIN_KERNELS, XNNPACK
from tflite_post.targets.device import Device, Limit, Severity
from tflite_post.targets.gpu import ACCELERATOR, CLASSIC_DELEGATE, OPENGL
from tflite_post.targets.micro import MICRO, VENDORS
from tflite_post.targets.releases import Portability
from tflite_post.targets.target import Requirement, Target

_LITERT = (BUILTIN_KERNELS, XNNPACK, ACCELERATOR)
TARGETS = {
    target.name: target
    for target in (
        Target("portable", (*_LITERT, CLASSIC_DELEGATE, OPENGL, *VENDORS), restrict=Portability),
        # The classic delegate lacks LiteRT's newer ops, but it must not break on a result.
        Target("litert", (*_LITERT, CLASSIC_DELEGATE.without_fallbacks())),
        MICRO,
    )
}

__all__ = ["TARGETS", "Device", "Limit", "Requirement", "Severity", "Target"]
