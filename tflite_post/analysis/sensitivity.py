"""The tensors in which a rounding error can grow into a whole quantization step."""

from collections import defaultdict
from collections.abc import Iterable

from tflite_post.ir import DType, Model, Op, Tensor

_ROUNDING = ("CEIL", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "ROUND")
_LOOPS = ("WHILE", "STABLEHLO_WHILE")


class Sensitivity:
    """All that flows into an op that rounds to integers, through calls and state too."""

    def __init__(self, model: Model) -> None:
        self._sensitive: set[Tensor] = set()
        self._fed_by: dict[Tensor, list[Tensor]] = defaultdict(list)
        assigned = [t for op in model.ops() if op.kind == "ASSIGN_VARIABLE" for t in op.operands]
        for op in model.ops():
            if op.kind == "READ_VARIABLE":
                self._link(op.outputs, assigned)
            results = [tensor for callee in op.options.graphs for tensor in callee.outputs]
            for callee in op.options.graphs:
                self._link(callee.inputs, [*op.operands, *(results if op.kind in _LOOPS else ())])
                self._link(op.outputs, callee.outputs)
        self.mark(tensor for op in model.ops() if _quantizes(op) for tensor in op.operands)

    def _link(self, readers: Iterable[Tensor], sources: list[Tensor]) -> None:
        hub = Tensor(DType.FLOAT32, None)  # keeps many-to-many links linear
        self._fed_by[hub] = sources
        for tensor in readers:
            self._fed_by[tensor].append(hub)

    def mark(self, tensors: Iterable[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            if tensor not in self._sensitive:
                self._sensitive.add(tensor)
                pending += self._fed_by.get(tensor, ())
                if tensor.producer and tensor.producer.kind != "SHAPE":
                    pending += tensor.producer.operands

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._sensitive


def _quantizes(op: Op) -> bool:
    """Whether an op rounds a float input to integers, for good or inside its kernel."""
    if op.kind in ("QUANTIZE", "FAKE_QUANT"):
        return True
    is_cast = op.kind == "CAST" or op.label == "FlexCast"
    if op.kind in _ROUNDING or (is_cast and not all(t.dtype.is_float for t in op.outputs)):
        return any(tensor.dtype.is_float for tensor in op.operands)
    if not any(tensor and (tensor.is_quantized or tensor.extras.details) for tensor in op.inputs):
        return False
    return any(t.dtype is DType.FLOAT32 and not t.is_constant for t in op.operands)
