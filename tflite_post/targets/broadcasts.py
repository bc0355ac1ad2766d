"""For accelerators that cannot broadcast."""

from tflite_post.ir import Op
from tflite_post.ops.kinds import BINARY
from tflite_post.targets.target import Requirement, Target


def broadcasts(op: Op) -> bool:
    """The slopes of PRELU do not count: they are its weights."""
    is_elementwise = (op.kind in BINARY and op.kind != "PRELU") or op.kind == "SELECT_V2"
    return is_elementwise and len({tensor.shape for tensor in op.operands}) > 1


def without_broadcasts(target: Target) -> Target:
    def why_not(op: Op) -> str | None:
        return "it broadcasts" if broadcasts(op) else None

    return target.requiring(Requirement("--explicit-broadcast", why_not))._replace(pins_sizes=True)
