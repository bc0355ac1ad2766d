"""QUANTIZE and DEQUANTIZE that need not be."""

from tflite_post.ir import DType, Tensor
from tflite_post.ops import kinds as families
from tflite_post.ops.quantization import is_per_tensor, is_same_grid
from tflite_post.passes.simplify.saturation import merged_activation
from tflite_post.rewrite import (
    Fidelity,
    Proposal,
    View,
    redo,
    require,
    require_unshared,
    rule,
    trails,
)
from tflite_post.views import Activated

_NOT_FOR_INT16 = {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}


class Quantize(View):
    kinds = ("QUANTIZE",)

    def parse(self) -> bool:
        return is_per_tensor(self.out) and (self.x.dtype is DType.FLOAT32 or is_per_tensor(self.x))


class Dequantize(View):
    kinds = ("DEQUANTIZE",)

    def parse(self) -> bool:
        return is_per_tensor(self.x) and not self.x.is_constant


class QuantizedReader(View):
    kinds = ("QUANTIZE", "DEQUANTIZE")


class ScaleAgnostic(View):
    """A float op that does the same to quantized values."""

    kinds = (families.MOVERS | {"PAD", "MAX_POOL_2D"}) - {"GATHER_ND", "REVERSE_V2", "TILE"}

    def parse(self) -> bool:
        is_clamped = self.op.options.get("fused_activation_function")
        return len(self.op.outputs) == 1 and self.out.dtype is DType.FLOAT32 and not is_clamped


class Rescaler(Activated):
    """A quantized op that can give its result at any scale."""

    kinds = families.LINEAR | {"ADD", "SUB", "MUL"}

    def parse(self) -> bool:
        has_fixed_scales = self.op.kind in ("ADD", "SUB") and self.out.dtype is DType.INT16
        return is_per_tensor(self.out) and self.x.dtype is self.out.dtype and not has_fixed_scales


class Requantize(View):
    """A QUANTIZE within one type, or a RELU that changes the scale on the way."""

    kinds = families.RELUS - {"RELU_0_TO_1"} | {"QUANTIZE"}

    def parse(self) -> bool:
        x, out = self.x, self.out
        is_one_type = x.dtype is out.dtype and is_per_tensor(x) and is_per_tensor(out)
        return is_one_type and x.quant != out.quant


@rule(Fidelity.EXACT)
def remove_round_trip(quantize: Quantize) -> Tensor | None:
    """dequantize -> quantize, with equal parameters  =>  nothing

    Pads, reshapes and other moves in between then work on the quantized values.
    """
    if quantize.x.encoding == quantize.out.encoding:
        return quantize.x
    for trail in trails(quantize.x, ScaleAgnostic):
        dequantize = Dequantize.behind(trail.source)
        if dequantize and dequantize.x.encoding == quantize.out.encoding:
            require_unshared(*(step.out for step in trail.steps))
            passed = {step.op.kind for step in trail.steps}
            lacks_kernel = quantize.out.dtype is DType.INT16 and passed & _NOT_FOR_INT16
            require(not lacks_kernel, "an op in between has no int16 kernel")
            return trail.replay(dequantize.x)
    return None


@rule(Fidelity.ROUNDING)
def remove_shim(shim: Quantize, reader: QuantizedReader) -> Proposal | None:
    """int8 -> uint8 -> int8  =>  nothing"""
    if not is_same_grid(shim.x, shim.out):
        return None
    value = shim.x if shim.x.encoding == reader.out.encoding else redo(reader.op, {0: shim.x})
    # DEQUANTIZE multiplies the zero point out, so its last bit depends on it.
    return Proposal(reader.op, {reader.out: value}, is_exact=reader.op.kind == "QUANTIZE")


@rule(Fidelity.LOSSY)
def merge_requantize(dequantize: Dequantize, quantize: Quantize) -> Tensor:
    """dequantize -> quantize  =>  quantize"""
    require_unshared(dequantize.out)
    types = (dequantize.x.dtype, quantize.out.dtype)
    require(types != (DType.INT16, DType.UINT8), "no kernel goes from int16 to uint8")
    return redo(quantize.op, {0: dequantize.x})


@rule(Fidelity.LOSSY)
def fold_requantize(producer: Rescaler, requantize: Requantize) -> Tensor:
    """conv -> quantize  =>  conv, at the new scale

    A RELU that changes the scale goes the same way.
    """
    require_unshared(producer.out)
    return rescaled(producer, requantize)


def rescaled(producer: Rescaler, requantize: Requantize) -> Tensor:
    """The result of a copy of `producer` that also does the work of `requantize`."""
    kind = requantize.op.kind
    code = merged_activation(producer, requantize.out, "NONE" if kind == "QUANTIZE" else kind)
    return redo(producer.op, like=requantize.out, fused_activation_function=code)
