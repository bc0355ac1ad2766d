"""Seeded random graphs of the ops that the rules know.

A graph grows by moves, each of which adds an op or a near-pattern to a tensor. Each graph draws
from one or two themes only, so that ops which a rule relates often meet.
"""

import math
from contextlib import suppress
from random import Random

import numpy as np

from tests.nets import Net, encoding
from tflite_post.ir import DType, Tensor
from tflite_post.passes.simplify import RULES
from tflite_post.rewrite import DeclinedError, require

MAX_OPS = 14
_MAX_ELEMENTS = 4000
_SPECIAL = (0, 0, 1, 1, -1, -1, 6, 2, 0.5, -0.25, 3)
_TYPES = ["float32"] * 13 + ["int8"] * 4 + ["uint8", "int16", "int32"]
_UNARY = ("LOGISTIC", "TANH", "ABS", "FLOOR", "HARD_SWISH", "LEAKY_RELU", "PRELU", "SOFTMAX")
_THEMES = [
    "linear affine affine",
    "affine_then_layer layer_then_affine residual",
    "linear affine reshape transpose",
    "linear clamp clamp pool affine",
    "affine affine binary negated clamp",
    "clamp clamp cast cast gather",
    "requantize requantize linear clamp",
    "transpose sandwich sandwich binary",
    "transpose matmul affine",
    "reshape unary pad fc binary between_reshapes between_reshapes",
    "reduce reduce_twice reshape affine",
    "pad padded padded padded dilated linear clamp",
    "slice slice_twice join split unstack rejoin",
    "formula formula formula affine",
    "formula",
    "constant reshape_by_shape select twin noop gather",
    "residual joined_layers clamped_pool complement flattened broadcast",
]
_RESTRICTIONS = [
    *[{"target": "micro"}] * 3,
    *({"runtime": release} for release in ("1.14", "2.2", "2.8", "2.12")),
    {"explicit_broadcast": True},
    {"explicit_broadcast": True, "runtime": "2.4"},
    {"explicit_broadcast": True, "target": "micro"},
]


def random_case(seed):
    """A model's bytes, and options for `optimize`."""
    grower = _Grower(seed)
    options = {
        "target": grower.pick("portable", "litert", "litert", "portable"),
        "lossy": grower.chance(0.4),
    }
    if grower.chance(0.15):  # no rule may count on another having run first
        options["skip"] = grower.pick(*RULES).family
    return grower.grow(), options


def random_fitting_case(seed):
    """The same model, with options that ask something of the ops that it has."""
    model, options = random_case(seed)
    return model, options | _RESTRICTIONS[seed % len(_RESTRICTIONS)]


class _Grower:
    def __init__(self, seed):
        self.random = Random(seed)
        shape = [self.pick(1, 1, 2), *(self.pick(1, 2, 3, 4, 4, 6) for _ in range(4))]
        shape = shape[: self.pick(2, 3, 3, 4, 4, 4, 4, 4, 4, 5)]
        if self.chance(0.3):
            for axis in self.pick([0], [0], [0], [1], [0, 1]):
                shape[axis] = -1
        self.net = Net(self.pick(*_TYPES), shape, seed=seed)
        self.weights = self.pick(None, None, None, None, "float16", "int8")
        self.tensors = [self.net.x]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def grow(self):
        graph = self.net.graph
        moves = " ".join(self.random.sample(_THEMES, self.pick(1, 1, 2))).split()
        goal = self.random.randint(2, 11)
        while len(graph.ops) < goal:
            x = self.tensors[-1] if self.chance(0.85) else self.pick(*self.tensors)
            self.attempt(self.pick(*(moves if self.chance(0.9) else " ".join(_THEMES).split())), x)
        # XNNPACK returns garbage for an output that is a dequantized constant.
        ops = [op for op in graph.ops if op.kind != "DEQUANTIZE" or not op.input(0).is_constant]
        results = [tensor for op in ops for tensor in op.outputs]
        outputs = [t for t in results if self.chance(0.07 if t.readers else 0.9)] or results[-1:]
        self.random.shuffle(outputs)
        return self.net.bytes(*outputs, signature=self.chance(0.3))

    def attempt(self, move, x):
        """Make a move, and take it back if it does not fit."""
        graph = self.net.graph
        ops, inputs = len(graph.ops), len(graph.inputs)
        with suppress(DeclinedError):
            y = getattr(self, move)(x)
            require(len(graph.ops) <= MAX_OPS, "too many ops")
            require(y.shape and 0 < abs(math.prod(y.shape)) <= _MAX_ELEMENTS, "a bad size")
            require(len(y.shape) <= 5, "too many axes")
            self.tensors.append(y)
            return
        for op in list(graph.ops)[ops:]:
            graph.remove(op)
        del graph.inputs[inputs:]

    # Ingredients

    def axis(self, x, static=False):
        axes = [axis for axis, size in enumerate(x.shape) if size > 0 or not static]
        require(axes, "no axis fits")
        return self.pick(*axes)

    def spelled(self, axis, x):
        return axis - len(x.shape) * self.chance(0.3)

    def activation(self):
        return self.pick(*[None] * 9, "relu", "relu6", "relu_n1_to_1")

    def result(self, x):
        """An encoding for an op that may requantize."""
        if not x.is_quantized or self.chance(0.4):
            return x
        return self.quantized(x.dtype.label, x.quant.scale * self.pick(0.5, 1, 1.7, 2))

    def quantized(self, dtype, scale):
        zero_point = self.pick(0, 1, -7, -128) + 128 * (dtype == "uint8")
        return encoding(dtype, scale, 0 if dtype == "int16" else zero_point)

    def numbers(self, x):
        """A scalar, a vector along one axis, or something that widens `x`."""
        sizes = [abs(size) for size in x.shape]
        axis = self.axis(x)
        along = [sizes[axis]] + [1] * (len(sizes) - axis - 1)
        widening = [2 if size == 1 else 1 for size in x.shape]
        shape = self.pick(
            *[[], sizes[-1:]] * 4, [1], along, [1] * len(sizes), sizes, widening, [1, *sizes]
        )
        if self.chance(0.45):
            return np.full(shape, self.pick(*_SPECIAL), np.float32)
        if self.chance(0.2):
            return self.net.random.choice(_SPECIAL, shape)
        return self.net.normal(*shape) * (3 if x.dtype is DType.INT32 else 1)

    def stored(self, value, x):
        if self.weights == "float16" and x.dtype is DType.FLOAT32 and self.chance(0.5):
            return self.net.dequantize(Tensor.constant(np.asarray(value, np.float16)))
        return self.net.constant(value, x)

    def peer(self, x):
        """A tensor of the same type and shape: an earlier one, `x` itself, or a new input."""
        if self.chance(0.25):
            quant = (x.quant.scale, x.quant.zero_point) if x.is_quantized else None
            return self.net.input(x.dtype.label, x.shape, quant)
        return self.pick(*(t for t in (*self.tensors, x) if _form(t) == _form(x)))

    def order(self, *operands):
        return operands[:: self.pick(1, 1, -1)]

    # Arithmetic

    def arithmetic(self, kind, a, b, x):
        _require_number(x)
        return self.net.op(kind, a, b, like=self.result(x), activation=self.activation())

    def affine(self, x):
        kind = self.pick("ADD", "ADD", "SUB", "MUL", "MUL", "DIV", "NEG")
        if kind in ("DIV", "NEG"):
            _require_float(x)
        if kind == "NEG":
            return self.net.neg(x)
        value = self.numbers(x)
        if kind == "DIV":
            divisor = self.stored(np.where(np.abs(value) < 0.1, 4, value), x)
            return self.arithmetic(kind, x, divisor, x)
        return self.arithmetic(kind, *self.order(x, self.stored(value, x)), x)

    def binary(self, x):
        kind = self.pick("ADD", "ADD", "SUB", "SUB", "MUL", "MAXIMUM", "MINIMUM")
        if kind.endswith("IMUM"):
            return self.net.op(kind, x, self.peer(x))
        return self.arithmetic(kind, *self.order(x, self.peer(x)), x)

    def negated(self, x):
        net = self.net
        _require_float(x)
        if self.chance(0.3):
            return net.neg(self.arithmetic("SUB", x, self.peer(x), x))
        y = self.pick(net.neg, lambda x: net.mul(x, -1), lambda x: net.sub(0, x))(x)
        if self.chance(0.5):
            y = net.mul(*self.order(y, self.peer(x)))
        return self.arithmetic(self.pick("ADD", "SUB"), *self.order(self.peer(x), y), x)

    def complement(self, x):
        _require_float(x)
        bound = self.pick(0, 1, 6)
        return self.net.sub(self.pick(bound, bound, 1), self.net.minimum(x, bound))

    def broadcast(self, x):
        _require_float(x)
        depth = abs(x.shape[-1])
        shape = self.pick(*[[1] * (len(x.shape) - 1) + [depth]] * 3, [1, depth], [1] * 4 + [depth])
        y = self.net.reshape(self.net.input("float32", [depth]), shape)
        return self.arithmetic(self.pick("ADD", "MUL", "SUB"), *self.order(x, y), x)

    def clamp(self, x):
        _require_number(x)
        if x.dtype is not DType.INT32 and self.chance(0.55):
            kinds = ("RELU", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
            return self.net.op(
                self.pick(*kinds[: 2 if x.dtype is DType.INT16 else 5]), x, like=self.result(x)
            )
        if self.chance(0.6):
            x = self.net.maximum(*self.order(x, self.pick(0, 0, 0, -1, -128, 2.5)))
        if self.chance(0.2):
            return self.net.minimum(x, self.numbers(x))
        return self.net.minimum(*self.order(x, self.pick(6, 6, 1, 1, 0, 127, 255, -2)))

    def unary(self, x):
        if x.dtype is DType.INT8:
            return self.net.logistic(x, like=encoding("int8", 1 / 256, -128))
        _require_float(x)
        kind = self.pick(*_UNARY)
        if kind == "PRELU":
            return self.net.prelu(x, self.net.normal(abs(x.shape[-1])))
        options = {"LEAKY_RELU": {"alpha": self.pick(0.2, -0.5, 2.0)}, "SOFTMAX": {"beta": 1.0}}
        return self.net.op(kind, x, **options.get(kind, {}))

    def reduce(self, x):
        _require_number(x)
        kind = self.pick("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
        axes = [self.spelled(self.axis(x), x) for _ in range(self.pick(1, 1, 2))]
        return self.net.op(kind, x, axes, keep_dims=self.chance(0.5))

    def reduce_twice(self, x):
        y = self.reduce(x)
        kind = self.pick(y.producer.kind, y.producer.kind, "MEAN")
        return self.net.op(kind, y, [self.axis(y)], keep_dims=self.chance(0.5))

    def select(self, x):
        _require_float(x)
        net, other = self.net, self.peer(x)
        if self.chance(0.4):
            return net.select_v2(net.greater(x, other, like=DType.BOOL), x, net.neg(other), like=x)
        return net.select_v2(np.asarray(self.numbers(x) > 0), x, other, like=x)

    def constant(self, x):
        _require_float(x)
        move = self.pick(self.affine, self.unary, self.transpose, self.clamp)
        value = self.net.normal(*self.pick([1], [abs(x.shape[-1])], [1, abs(x.shape[-1])]))
        return self.net.add(x, move(self.stored(value, x)))

    def twin(self, x):
        """An earlier op once more."""
        require(x.producer and len(x.producer.outputs) == 1, "nothing to repeat")
        op = x.producer
        again = self.net.op(op.kind, *op.inputs, like=x, **op.options.fields)
        return self.net.concatenation(x, again, axis=0)

    # Types

    def cast(self, x):
        require(not x.is_quantized, "a cast ignores scales")
        dtype = self.pick("float32", "float32", "int32", "int32", "int64", "uint8", "int8", "bool")
        if x.dtype is DType.FLOAT32 and dtype not in ("float32", "bool"):
            # Out of range, a cast from float is undefined.
            x = self.net.minimum(self.net.maximum(x, 0), self.pick(1, 6, 127))
        y = self.net.cast(x, dtype)
        return (
            y if dtype in ("float32", "int32") else self.net.cast(y, self.pick("float32", "int32"))
        )

    def requantize(self, x):
        net = self.net
        if not x.is_quantized:
            _require_float(x)
            return net.op("QUANTIZE", x, like=self.quantized(self.pick("int8", "uint8"), 0.05))
        if self.chance(0.5):
            y = net.dequantize(x)
            return y if self.chance(0.4) else net.op("QUANTIZE", y, like=self.result(x))
        if x.dtype is DType.INT16 or self.chance(0.6):
            return net.op("QUANTIZE", x, like=self.result(x))
        dtype, shift = ("uint8", 128) if x.dtype is DType.INT8 else ("int8", -128)
        y = net.quantize(x, dtype, x.quant.scale, x.quant.zero_point + shift)
        return y if self.chance(0.5) else net.op("QUANTIZE", y, like=x)

    # Layers

    def layer(self, method, x, **options):
        require(x.shape[-1] > 0 and (x.is_quantized or x.dtype is DType.FLOAT32), "no weights fit")
        options.setdefault("activation", self.activation())
        return method(x, weights=None if x.is_quantized else self.weights, **options)

    def window(self, x, **options):
        require(len(x.shape) == 4, "not an image")
        options.setdefault("kernel", self.pick(1, 2, 3, 3, (1, 3)))
        options.setdefault("stride", self.pick(1, 1, 2))
        options.setdefault("padding", self.pick("same", "valid"))
        if self.chance(0.6):
            return self.layer(self.net.conv, x, channels=self.pick(1, 3, 4), **options)
        return self.layer(self.net.depthwise, x, multiplier=self.pick(1, 1, 2), **options)

    def fc(self, x):
        options = {"bias": self.chance(0.7), "keep_num_dims": self.chance(0.5)}
        return self.layer(self.net.fc, x, units=self.pick(1, 3, 4), **options)

    def linear(self, x):
        if len(x.shape) == 5 and x.dtype is DType.FLOAT32 and x.shape[-1] > 0:
            return self.net.conv3d(x, padding="same", activation=self.activation())
        if len(x.shape) != 4 or self.chance(0.15):
            return self.fc(x)
        if min(x.shape) > 0 and self.chance(0.15):
            return self.layer(self.net.deconv, x, bias=self.chance(0.6))
        return self.window(x)

    def affine_then_layer(self, x):
        y = self.affine(x)
        return self.window(y, padding="valid") if len(y.shape) == 4 else self.linear(y)

    def layer_then_affine(self, x):
        y = self.linear(x)
        return self.affine(self.pick(self.reshape, self.transpose, self.affine, self.affine)(y))

    def matmul(self, x):
        _require_float(x)
        require(len(x.shape) > 1 and min(x.shape[-2:]) > 0, "not a matrix")
        rank = len(x.shape)
        swap = [*range(rank - 2), rank - 1, rank - 2]
        adj_x, adj_y = self.chance(0.2), self.chance(0.3)
        if self.chance(0.5):
            shape = (x.shape[-1 - adj_x], self.pick(1, 3, 4))[:: -1 if adj_y else 1]
            other = self.stored(self.net.normal(*[1] * self.chance(0.2), *shape), x)
        else:
            other = self.net.transpose(self.peer(x), swap) if adj_x == adj_y else self.peer(x)
        y = self.net.batch_matmul(x, other, adj_x=adj_x, adj_y=adj_y)
        return self.net.transpose(y, swap) if self.chance(0.3) else y

    def pool(self, x, **options):
        require(len(x.shape) == 4 and (x.is_quantized or x.dtype is DType.FLOAT32), "not an image")
        options.setdefault("padding", self.pick("same", "valid"))
        options.setdefault("size", self.pick(1, 2, 3))
        kind, stride = self.pick("max", "max", "average"), self.pick(1, 2)
        return self.net.pool(x, kind, stride=stride, activation=self.activation(), **options)

    def clamped_pool(self, x):
        return self.pool(self.clamp(x))

    def padded(self, x):
        require(len(x.shape) == 4, "not an image")
        _require_number(x)
        amounts = [[0, 0], *[self.pick([1, 1], [1, 1], [0, 1], [1, 0])] * 2, [0, 0]]
        if self.chance(0.5):
            return self.window(self.net.pad(x, amounts), kernel=self.pick(2, 3, 3), padding="valid")
        y = self.pick(self.clamp, self.net.relu)(x)
        return self.pool(self.net.pad(y, amounts), size=3, padding="valid")

    def dilated(self, x):
        require(len(x.shape) == 4 and min(x.shape[1:]) > 0, "not an image")
        margin, extras = self.pick(2, 2, 0, 1), [size % 2 for size in x.shape[1:3]]
        y = self.net.space_to_batch_nd(x, [2, 2], [[margin, margin + extra] for extra in extras])
        y = self.window(y, kernel=self.pick(3, 3, 2), stride=1, padding="valid")
        return self.net.batch_to_space_nd(y, [2, 2], [[0, extra] for extra in extras])

    def residual(self, x):
        y = self.layer(self.net.fc, x, units=abs(x.shape[-1]), keep_num_dims=True)
        total = self.arithmetic(self.pick("ADD", "ADD", "SUB"), *self.order(y, x), x)
        return self.arithmetic("ADD", total, self.stored(self.numbers(total), total), total)

    def joined_layers(self, x):
        parts = [self.layer(self.net.fc, x, keep_num_dims=True) for _ in range(2)]
        return self.clamp(self.net.concatenation(*parts, axis=-1))

    def flattened(self, x):
        require(min(x.shape[1:], default=0) > 0, "nothing to flatten")
        y = self.fc(self.net.reshape(x, [-1, self.pick(x.shape[-1], math.prod(x.shape[1:]))]))
        return self.net.reshape(y, [1, -1, y.shape[-1]]) if self.chance(0.5) else y

    # Moving data

    def permutation(self, x):
        return self.random.sample(range(len(x.shape)), len(x.shape))

    def transpose(self, x):
        return self.net.transpose(x, self.permutation(x))

    def sandwich(self, x):
        """Some ops between a transpose and its inverse."""
        order = self.permutation(x)
        y = self.net.transpose(x, order)
        for _ in range(self.pick(1, 1, 2, 3)):
            moves = "affine clamp unary unary binary pad reduce slice join split requantize noop"
            y = getattr(self, self.pick(*moves.split()))(y)
            require(len(y.shape) == len(order), "the rank has changed")
        return self.net.transpose(y, np.argsort(order).tolist())

    def reshape(self, x):
        net, shape = self.net, list(x.shape)
        axis = self.axis(x)
        if self.chance(0.25):
            return net.expand_dims(x, self.pick(axis, -1))
        if shape[axis] == 1 and self.chance(0.7):
            return net.squeeze(x, squeeze_dims=(self.spelled(axis, x),))
        merged = [*shape[:axis], -1, *shape[axis + 2 :]]
        shape = self.pick(merged, merged, shape, shape[::-1], [*shape[:axis], 1, *shape[axis:]])
        require(shape.count(-1) <= 1, "several dynamic sizes")
        return net.reshape(x, shape)

    def between_reshapes(self, x):
        axis = self.axis(x)
        y = self.net.expand_dims(x, axis)
        if self.chance(0.5):
            amounts = [[0, self.pick(0, 1) * (at != axis)] for at in range(len(y.shape))]
            y = self.net.pad(y, amounts)
        else:
            y = self.pick(self.unary, self.affine, self.clamp, self.requantize)(y)
        return self.net.squeeze(y, squeeze_dims=(axis,))

    def reshape_by_shape(self, x):
        net = self.net
        sizes = net.shape(x, like=DType.INT32, out_type=DType.INT32.value)
        first = net.strided_slice(sizes, [0], [1], [1], shrink_axis_mask=1)
        rest = -1 if -1 in x.shape[1:] else math.prod(x.shape[1:])
        return net.reshape(x, net.pack(first, rest, values_count=2))

    def pad(self, x):
        amounts = [self.pick([0, 0], [0, 0], [0, 0], [1, 1], [0, 2]) for _ in x.shape]
        if self.chance(0.25):
            return self.net.padv2(x, amounts, self.net.constant(self.pick(0, 1, -1), x, True))
        return self.net.pad(x, amounts)

    def noop(self, x):
        net, rank = self.net, len(x.shape)
        if rank == 4 and min(x.shape) > 0 and x.dtype is DType.FLOAT32 and self.chance(0.4):
            size = [size * self.pick(1, 1, 2) for size in x.shape[1:3]]
            kind = self.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
            return net.op(kind, x, size, half_pixel_centers=self.chance(0.5))
        if min(x.shape) > 0 and self.chance(0.4):
            return net.broadcast_to(x, [self.pick(1, 1, 2), *x.shape])
        return net.tile(x, [self.pick(1, 1, 1, 1, 2) for _ in range(rank)])

    def gather(self, x):
        axis = self.axis(x, static=True)
        size = x.shape[axis]
        if self.chance(0.5):
            return self.net.gather(x, self.pick(0, [*range(size)], [size - 1, 0]), axis=axis)
        indexes = self.net.minimum(self.net.maximum(self.net.input("int32", [3]), 0), size - 1)
        return self.net.gather(x, self.net.cast(indexes, "int64"), axis=axis)

    def slice(self, x):
        rank, axis = len(x.shape), self.axis(x)
        begin = [0] * rank
        begin[axis] = self.random.randrange(abs(x.shape[axis]))
        length = self.random.randint(1, abs(x.shape[axis]) - begin[axis])
        if self.chance(0.5):
            sizes = [self.pick(-1, size) for size in x.shape]
            sizes[axis] = self.pick(-1, length)
            return self.net.slice(x, begin, sizes)
        end, strides, others = [0] * rank, [1] * rank, (1 << rank) - 1 - (1 << axis)
        end[axis], shrinks = begin[axis] + length, self.chance(0.3)
        if not shrinks:
            strides[axis] = self.pick(1, 1, 2, -1)
        masks = {"begin_mask": others, "end_mask": others | (strides[axis] < 0) << axis}
        return self.net.strided_slice(
            x, begin, end, strides, shrink_axis_mask=shrinks << axis, **masks
        )

    def slice_twice(self, x):
        return self.slice(self.slice(x))

    def join(self, x, packs=False):
        parts = self.order(x, *(self.peer(x) for _ in range(self.pick(0, 1, 1, 1, 2))))
        if packs or self.chance(0.2):
            return self.net.pack(*parts, values_count=len(parts), axis=self.axis(x))
        return self.net.concatenation(*parts, axis=self.spelled(self.axis(x), x))

    def pieces(self, x, axis):
        size = x.shape[axis]
        if self.chance(0.4):
            return self.net.unpack(x, outputs=size, num=size, axis=axis)
        if size % 2 == 0 and self.chance(0.6):
            return self.net.split(axis, x, outputs=2, num_splits=2)
        require(size > 1, "too short to split")
        return self.net.split_v(x, [1, self.pick(-1, size - 1)], axis, outputs=2, num_splits=2)

    def split(self, x):
        return self.pick(*self.pieces(x, self.axis(x, static=True)))

    def rejoin(self, x):
        axis = self.axis(x, static=True)
        if self.chance(0.4):
            y = self.join(x, packs=self.chance(0.5))
            axis = y.producer.options["axis"] % len(y.shape)
            require(y.shape[axis] > 0, "a dynamic size")
            return self.unary(self.pick(*self.pieces(y, axis)))
        parts = self.order(*self.pieces(x, axis))
        if len(parts[0].shape) < len(x.shape):
            return self.net.pack(*parts, values_count=len(parts), axis=axis)
        return self.net.concatenation(*parts, axis=axis)

    def unstack(self, x):
        rank, axis = len(x.shape), self.axis(x, static=True)
        others, unit = (1 << rank) - 1 - (1 << axis), np.eye(rank, dtype=np.int32)[axis]
        masks = {"begin_mask": others, "end_mask": others}
        masks["shrink_axis_mask"] = self.chance(0.5) << axis
        parts = [
            self.net.strided_slice(x, at * unit, (at + 1) * unit, [1] * rank, **masks)
            for at in range(x.shape[axis])
        ]
        return self.pick(*parts)

    # Spelled-out ops, some of them slightly off

    def formula(self, x):
        _require_float(x)
        net, order = self.net, self.order
        alpha = self.pick(0.2, self.numbers(x), self.net.normal(abs(x.shape[-1])))
        axis = self.pick(-1, -1, -1, len(x.shape) - 1, 0)

        def near(number):
            return number if self.chance(0.9) else number * self.pick(1.01, -1)

        def total(y):
            return net.sum(y, [axis], keep_dims=True)

        def square(y):
            return self.pick(net.square, lambda y: net.mul(y, y), lambda y: net.pow(y, 2))(y)

        def gelu():
            cubic = net.add(x, net.mul(net.pow(x, 3), near(0.044715)))
            gate = net.add(net.tanh(net.mul(cubic, math.sqrt(2 / math.pi))), 1)
            return net.mul(*order(net.mul(x, near(0.5)), gate))

        def softmax():
            exp = net.exp(net.sub(x, net.reduce_max(x, [axis], keep_dims=True)))
            return net.div(exp, total(exp))

        def selected():
            above = net.greater(x, net.constant(self.pick(0, 0, 0, 1)), like=DType.BOOL)
            return net.select_v2(above, *order(x, net.mul(x, alpha)), like=x)

        return self.pick(
            gelu,
            softmax,
            selected,
            lambda: net.div(net.mul(*order(x, net.relu6(net.add(x, near(3))))), near(6)),
            lambda: net.op(self.pick("MAXIMUM", "MINIMUM"), *order(x, net.mul(x, alpha))),
            lambda: net.add(net.relu(x), net.mul(net.minimum(x, 0), alpha)),
            lambda: net.sub(net.relu(x), net.mul(net.relu(net.neg(x)), alpha)),
            lambda: net.mul(
                x, net.rsqrt(net.maximum(total(square(x)), self.pick(1e-12, 1e-12, 1)))
            ),
            lambda: net.div(x, net.sqrt(total(square(x)))),
            lambda: square(self.arithmetic("SUB", x, self.peer(x), x)),
            lambda: net.div(total(x), near(abs(x.shape[axis]))),
            lambda: net.div(near(1), net.sqrt(net.add(net.abs(x), 0.5))),
        )()


def _form(tensor):
    return tensor.shape, tensor.encoding


def _require_float(x):
    require(x.dtype is DType.FLOAT32, "not float")


def _require_number(x):
    require(x.is_quantized or x.dtype in (DType.FLOAT32, DType.INT32), "no kernel takes it")
