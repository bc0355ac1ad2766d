"""LiteRT on the CPU: its builtin kernels, and XNNPACK, which it uses by default."""

import math

from tflite_post.analysis.in_place import overwrites
from tflite_post.ir import Op
from tflite_post.targets.device import FALLBACK, Device, GraphLimit, Limit


def _has_slopes_across_channels(op: Op) -> bool:
    return math.prod(op.input(1).sizes[:-1]) > 1


BUILTIN_KERNELS = Device(
    "LiteRT",
    [Limit(FALLBACK, "MIRROR_PAD", "quantized", "on quantized values")],
    [
        GraphLimit(
            lambda graph: (None for _ in overwrites(graph)),
            "LiteRT would then compute in place, over a tensor that is still needed",
        )
    ],
)

XNNPACK = Device(
    "XNNPACK",
    [
        # A float model may be quantized later, and then SUB and MUL stay on XNNPACK.
        Limit(FALLBACK, "SQUARED_DIFFERENCE", "any", "once it is quantized"),
        Limit(FALLBACK, "BROADCAST_TO L2_NORMALIZATION UNPACK"),
        Limit(FALLBACK, "PRELU", _has_slopes_across_channels, "with these slopes"),
    ],
)
