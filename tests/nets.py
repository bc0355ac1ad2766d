"""Small models for tests, and what `optimize` makes of them."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

import tflite_post
from tests import oracle
from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.format import write
from tflite_post.ir import Activation, DType, Graph, Model, Padding, Quant, Signature, Tensor
from tflite_post.ops.versions import required_version
from tflite_post.passes.ceiling import Ceiling
from tflite_post.rewrite.build import as_tensor, emit_many
from tflite_post.rewrite.cost import Cost
from tflite_post.targets import TARGETS

_DEFAULT_QUANT = {"int8": (0.05, 1), "uint8": (0.05, 129), "int16": (0.0002, 0)}


def encoding(dtype, scale=None, zero_point=0):
    """A tensor to pass as `like`."""
    return Tensor(
        DType[dtype.upper()], None, None if scale is None else Quant.of(scale, zero_point)
    )


class Net:
    """Any builtin op is a method: `net.relu6(x)`, `net.concatenation(a, b, axis=3)`.

    Lists of integers become int32 constants, except in arithmetic, where numbers take the
    type of the other side. 8-bit and 16-bit inputs are quantized unless `quant=None`.
    """

    def __init__(self, dtype="float32", shape=(1, 6, 6, 4), quant=..., seed=0):
        self.graph = Graph("main")
        self.random = np.random.default_rng(seed)
        self.x = self.input(dtype, shape, quant)

    def input(self, dtype="float32", shape=(1, 6, 6, 4), quant=...):
        quant = _DEFAULT_QUANT.get(dtype) if quant is ... else quant
        tensor = encoding(dtype, *quant or ()).like(tuple(shape))
        tensor.name = f"input{len(self.graph.inputs)}"
        self.graph.inputs.append(tensor)
        return tensor

    def op(self, kind, *operands, outputs=None, activation=None, **options):
        if activation:
            options["fused_activation_function"] = Activation[activation.upper()].value
        results = emit_many(outputs or 1, kind, *operands, **options)
        op = results[0].producer
        op.version = required_version(op)
        for position, tensor in enumerate((*results, *op.operands)):
            tensor.name = (
                tensor.name
                or f"{kind.lower()}{len(self.graph.ops)}" + f":{position}" * bool(position)
            )
        self.graph.add(op)
        return tuple(results) if outputs else results[0]

    def __getattr__(self, name):
        def method(*operands, **options):
            if name in (
                "add",
                "sub",
                "mul",
                "div",
                "minimum",
                "maximum",
                "prelu",
                "pow",
                "squared_difference",
            ):
                x = next((t for t in operands if isinstance(t, Tensor)), encoding("float32"))
                exact = name in ("minimum", "maximum")
                operands = [
                    t if isinstance(t, Tensor) else self.constant(t, x, exact) for t in operands
                ]
            return self.op(name.upper(), *operands, **options)

        return method

    def constant(self, value, like=None, same_quant=False):
        """Real numbers in the type of `like`."""
        like, value = like or encoding("float32"), np.asarray(value)
        if not like.is_quantized:
            return Tensor.constant(value.astype(like.dtype.numpy))
        steps = 2 ** (like.dtype.bits - 1) - 1
        own = Quant.of(np.abs(value).max() / steps or 1, 128 * (like.dtype is DType.UINT8))
        quant = like.quant if same_quant else own
        stored = np.clip(np.round(value / quant.scale) + quant.zero_point, *like.dtype.limits)
        return Tensor.constant(np.asarray(stored, like.dtype.numpy), quant)

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def parameters(self, x, shape, axis, weights=None, bias=True):
        """Weights and bias that suit `x`. `weights` is "float16", "int8" or a tensor to share."""
        real = self.normal(*shape) / np.float32(np.sqrt(np.prod(shape) / shape[axis]))
        offsets = self.normal(shape[axis])
        if weights == "float16":
            halves = (Tensor.constant(value.astype(np.float16)) for value in (real, offsets))
            weights, packed = (self.dequantize(half, like=DType.FLOAT32) for half in halves)
            return weights, packed if bias else None
        if x.dtype is DType.UINT8:
            weights = weights or self.constant(real, x)
        elif weights == "int8" or (x.is_quantized and not weights):
            others = tuple(a for a in range(len(shape)) if a != axis)
            scales = np.abs(real).max(others, keepdims=True) / 127
            stored = np.round(real / scales).astype(np.int8)
            weights = Tensor.constant(stored, Quant.of(scales, 0, axis))
        weights = weights or as_tensor(real)
        if not bias or not x.is_quantized:
            return weights, as_tensor(offsets) if bias else None
        quant = Quant.of(x.quant.scale * weights.quant.scales)
        wide = np.int64 if x.dtype is DType.INT16 else np.int32
        return weights, Tensor.constant(np.round(offsets / quant.scales).astype(wide), quant)

    def _linear(self, kind, operands, x, padding=None, stride=1, **options):
        if x.is_quantized:  # wide enough that little saturates
            options.setdefault(
                "like", encoding(x.dtype.label, 2 * x.quant.scale, x.quant.zero_point)
            )
        if padding:
            options = {
                "padding": Padding[padding.upper()].value,
                "stride_h": stride,
                "stride_w": stride,
            } | options
        return self.op(kind, *operands, **options)

    def conv(self, x, channels=4, kernel=3, padding="valid", weights=None, groups=1, **options):
        kernel = np.broadcast_to(kernel, 2).tolist()
        parameters = self.parameters(x, (channels, *kernel, x.shape[-1] // groups), 0, weights)
        return self._linear("CONV_2D", (x, *parameters), x, padding, **options)

    def depthwise(self, x, kernel=3, padding="same", multiplier=1, weights=None, **options):
        kernel = np.broadcast_to(kernel, 2).tolist()
        parameters = self.parameters(x, (1, *kernel, x.shape[-1] * multiplier), 3, weights)
        options["depth_multiplier"] = multiplier
        return self._linear("DEPTHWISE_CONV_2D", (x, *parameters), x, padding, **options)

    def deconv(self, x, channels=4, bias=True, weights=None, **options):
        batch, height, width, depth = x.shape
        weights, bias = self.parameters(x, (channels, 3, 3, depth), 0, weights, bias)
        operands = ([batch, 2 * height, 2 * width, channels], weights, x, *[bias] * bool(bias))
        return self._linear("TRANSPOSE_CONV", operands, x, "same", 2, **options)

    def conv3d(self, x, channels=4, padding="valid", **options):
        parameters = self.parameters(x, (2, 2, 2, x.shape[-1], channels), 4)
        return self._linear("CONV_3D", (x, *parameters), x, padding, stride_d=1, **options)

    def fc(self, x, units=5, bias=True, weights=None, **options):
        parameters = self.parameters(x, (units, x.shape[-1]), 0, weights, bias)
        return self._linear("FULLY_CONNECTED", (x, *parameters), x, **options)

    def pool(self, x, kind="max", size=2, stride=1, padding="valid", **options):
        window = {"filter_height": size, "filter_width": size, "like": x}
        return self._linear(
            f"{kind.upper()}_POOL_2D", (x,), x, padding, stride, **window, **options
        )

    def cast(self, x, dtype):
        return self.op("CAST", x, like=DType[dtype.upper()])

    def quantize(self, x, dtype="int8", scale=0.05, zero_point=0):
        return self.op("QUANTIZE", x, like=encoding(dtype, scale, zero_point))

    def dequantize(self, x, like=DType.FLOAT32):
        return self.op("DEQUANTIZE", x, like=like)

    def model(self, *outputs, signature=False):
        self.graph.set_outputs(outputs)
        declare_new_shapes(self.graph.ops)
        model = Model([self.graph])
        if signature:
            inputs = {f"in{n}": tensor for n, tensor in enumerate(self.graph.inputs)}
            keyed = {f"out{n}": tensor for n, tensor in enumerate(outputs)}
            model.signatures.append(Signature("serving_default", self.graph, inputs, keyed))
        return model

    def bytes(self, *outputs, **settings):
        return bytes(write(self.model(*outputs, **settings)))


@contextmanager
def without_devices():
    """For a test of what a rule computes, whatever a device or the arena makes of that."""
    bare = {name: target._replace(devices=()) for name, target in TARGETS.items()}
    with patch.dict(TARGETS, bare), patch.object(Ceiling, "measure", lambda *_: Cost()):
        yield


def pinned_inputs(net):
    """The option that lets only the sizes change which the model calls dynamic."""
    return {
        "input_shape": {t.name: t.shape for t in net.graph.inputs if t.shape and 0 not in t.shape}
    }


def optimized(net, *outputs, inputs=None, pinned=True, devices=True, **options):
    """Checked by the product, by a plain interpreter, and for having nothing left to do.

    If `pinned`, only the sizes that the model calls dynamic may change.
    """
    if not devices:
        with without_devices():
            return optimized(net, *outputs, inputs=inputs, pinned=pinned, **options)
    original = net.bytes(*outputs)
    if pinned and "batch" not in options:
        options = pinned_inputs(net) | options
    result = tflite_post.optimize(original, explain=True, **options)
    assert result.report.check.verdict in ("identical", "within tolerance"), result.report
    oracle.assert_same_outputs(original, result, result.report.fidelity, inputs)
    assert len(bytes(result)) <= len(original)
    assert not tflite_post.optimize(bytes(result), no_validate=True, **options).report.fired
    return result


def rewritten(net, *outputs, **options):
    """The ops that remain, in order."""
    return " ".join(oracle.op_names(optimized(net, *outputs, **options)))


def declined(net, *outputs, **options):
    """All that `--explain` says, as `rule: reason` lines."""
    report = optimized(net, *outputs, **options).report
    return "\n".join(f"{rule}: {reason}" for rule, _, reason in report.declined)
