"""One table of single ops, each tried in every type, and what the interpreters make of them."""

import os
import pickle
import signal
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import NamedTuple

import numpy as np

from tests import oracle
from tests.nets import Net, encoding
from tflite_post.ir import Buffer, DType, Op, Quant, Tensor
from tflite_post.runtime import sandbox

TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
PLAIN = (*TYPES, "plain int8", "plain uint8", "plain int16")
"""Also the narrow integers without a scale."""
NUMBERS = ("float32", "int8", "uint8", "int16")
FLOAT = ("float32",)
IMAGE = (2, 4, 6, 4)
HIGH_RANKS = [(2, 3, 2, 2, 3, 2, 2)[:rank] for rank in (5, 6, 7)]


# An operand or an option that is a function is given the net.
def x(net):
    return net.x


def other(*shape, dtype=None):
    """Another input, by default with the shape and the type of the first."""

    def make(net):
        net.graph.inputs.append((encoding(dtype) if dtype else net.x).like(shape or net.x.shape))
        return net.graph.inputs[-1]

    return make


def constant(*shape):
    return lambda net: net.constant(1 + np.abs(net.normal(*shape)), net.x, same_quant=True)


def rescaled(net):
    quant = net.x.quant
    return encoding(net.x.dtype.label, quant.scale * 1.7, quant.zero_point) if quant else net.x


def spanning(low, high):
    """The quantization that a kernel demands of its result."""

    def make(net):
        dtype = net.x.dtype
        if dtype is DType.INT16:
            return encoding("int16", 2**-15)
        scale = (high - low) / 256
        return encoding(dtype.label, scale, dtype.limits[0] - low / scale) if net.x.quant else net.x

    return make


def weights(*shape, dtype=None, scale=0.01):
    """One scale for all channels."""

    def make(net):
        if not (net.x.quant or dtype):
            return net.constant(net.normal(*shape), net.x)
        like = encoding("uint8", scale, 128) if net.x.dtype is DType.UINT8 else None
        return net.constant(net.normal(*shape) / 4, like or encoding("int8", scale), True)

    return make


def nibbles(*shape):
    def make(net):
        packed = Buffer(net.random.bytes(np.prod(shape) // 2))
        return Tensor(DType.INT4, shape, Quant.of(0.05), packed)

    return make


def state(*shape):
    def make(net):
        tensor = net.x.like(shape)
        tensor.is_variable = True
        return tensor

    return make


def per_channel(net):
    return Tensor(DType.INT8, None, Quant.of(np.float32([0.1, 0.2, 0.3, 0.4]), 0, 3))


def per_channel_constant(net):
    return Tensor.constant(np.arange(8, dtype=np.int8).reshape(1, 1, 2, 4), per_channel(net).quant)


def lstm(cells, projected=None, depth=4):
    """The weights and biases of the four gates, with no peepholes."""
    gates = [*[weights(cells, depth)] * 4, *[weights(cells, projected or cells)] * 4]
    projection = weights(projected, cells) if projected else None
    return [*gates, None, None, None, *[weights(cells)] * 4, projection, None]


def rnn(cells, batch=2):
    return [weights(cells, 4), weights(cells, cells), weights(cells), state(batch, cells)]


class Row(NamedTuple):
    method: str
    operands: tuple
    shape: tuple
    types: tuple
    positive: bool
    options: dict


def rows(methods, *operands, shape=IMAGE, types=TYPES, positive=False, **options):
    return [Row(m, operands or (x,), shape, types, positive, options) for m in methods.split()]


ARITHMETIC = "add sub mul"
BINARY = "minimum maximum squared_difference prelu"
DIVISIONS = "div floor_div floor_mod pow"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
REDUCTIONS = "mean sum reduce_max reduce_min reduce_prod reduce_any reduce_all"
RELUS = "relu relu6 relu_n1_to_1 relu_0_to_1"
RESIZES = "resize_bilinear resize_nearest_neighbor"
MARGINS = [[0, 0], [1, 2], [2, 1], [0, 1]]
SEQUENCE = {"shape": (2, 3, 4), "types": FLOAT, "activation": "tanh"}
BOXES = (x, other(6), 3, np.float32(0.5), np.float32(0))


def _elementwise():
    yield rows(f"{RELUS} abs neg square zeros_like sign", types=PLAIN)
    yield rows("ceil floor round cos sin exp elu gelu hard_swish logical_not")
    yield rows("log sqrt rsqrt", positive=True)
    yield rows(f"{RELUS} abs hard_swish", like=rescaled, types=NUMBERS[1:])
    yield rows("leaky_relu", alpha=0.2, like=rescaled)
    yield rows("logistic", like=spanning(0, 1))
    yield rows("tanh l2_normalization", like=spanning(-1, 1))
    yield rows("softmax", beta=0.7, like=spanning(0, 1))
    yield rows("softmax", beta=1.0, like=spanning(0, 1), shape=HIGH_RANKS[0], types=NUMBERS)
    yield rows("log_softmax", like=spanning(-255 / 16, 1 / 16))
    yield rows("local_response_normalization", radius=1, bias=1.0, alpha=1.0, beta=0.5, types=FLOAT)
    for dtype in TYPES:
        yield rows("cast", x, dtype, positive=True, types=(*PLAIN[:1], *PLAIN[4:], "uint32"))
    for dtype, *quant in (("int8", 0.07, -3), ("uint8", 0.07, 9), ("int16", 1e-3), ("int32", 1e-3)):
        yield rows("quantize", x, dtype, *quant, types=(*NUMBERS, "scaled int32"))
    yield rows("QUANTIZE", like=per_channel, types=FLOAT)
    yield rows("dequantize", types=(*NUMBERS[1:], "float16"))
    yield rows("dequantize", per_channel_constant, types=FLOAT)

    for second, types in ((other(), PLAIN), (constant(4), TYPES), (constant(), NUMBERS)):
        yield rows(f"{ARITHMETIC} {BINARY}", x, second, types=types)
        yield rows(DIVISIONS, x, second, positive=True, types=types)
    yield rows("prelu", x, weights(4), types=NUMBERS)
    yield rows(ARITHMETIC, x, other(), activation="relu6")
    yield rows("div", x, constant(4), activation="relu6")
    yield rows("add sub", x, other(), like=rescaled, pot_scale_int16=False, types=NUMBERS[1:])
    yield rows("mul", x, other(), like=encoding("int8", 0.002), types=["int8"])
    yield rows(
        f"{ARITHMETIC} minimum maximum", x, other(2, 1, 6, 4), shape=(4, 1, 1), types=NUMBERS
    )
    yield rows(COMPARISONS, x, other(6, 1), like=DType.BOOL)
    yield rows("logical_and logical_or", x, other(6, 1), types=["bool"])
    yield rows("atan2", x, other(), types=FLOAT)
    yield rows("bitwise_xor right_shift", x, other(), positive=True, types=["int32"])
    yield rows("real imag complex_abs", like=DType.FLOAT32, types=["complex64"])
    yield rows("bucketize", boundaries=(0.0, 1.0), like=DType.INT32, types=FLOAT)
    yield rows("fake_quant", min=-1.0, max=2.0, num_bits=8, types=FLOAT)
    yield rows("add_n", x, other(), other())
    yield rows("select select_v2", other(dtype="bool"), x, other())
    yield rows("select_v2", other(6, 1, dtype="bool"), x, constant())
    for shape in HIGH_RANKS:
        ranked = {"shape": shape, "types": ("float32", "int8", "int16", "int32")}
        for second in (other(), other(shape[0], *[1] * (len(shape) - 2), shape[-1])):
            yield rows(f"{ARITHMETIC} {BINARY}", x, second, **ranked)
            yield rows("div", x, second, positive=True, **ranked)
            yield rows("floor_div floor_mod", x, second, positive=True, shape=shape, types=FLOAT)
            yield rows(COMPARISONS, x, second, like=DType.BOOL, shape=shape, types=FLOAT)
            yield rows("logical_and logical_or", x, second, shape=shape, types=["bool"])
            yield rows("select_v2", other(dtype="bool"), x, second, shape=shape, types=FLOAT)
        yield rows("relu neg", shape=shape, types=FLOAT)


def _moving():
    for shape in (IMAGE, *HIGH_RANKS):
        rank = len(shape)
        ranked = {"shape": shape, "types": PLAIN if shape == IMAGE else NUMBERS[:2]}
        zeros, ones = [0] * rank, [1] * rank
        yield rows("reshape", x, [-1, 2], **ranked)
        yield rows("expand_dims", x, -2, **ranked)
        yield rows("squeeze", **ranked | {"shape": (1, *shape[1:])}, squeeze_dims=(0,))
        yield rows("transpose", x, list(range(rank))[::-1], **ranked)
        yield rows("slice", x, ones, [-1, 2, *ones[2:]], **ranked)
        yield rows("strided_slice", x, zeros, shape, [1, 2, *ones[2:]], **ranked)
        yield rows("split", -4 if rank == 4 else 0, x, outputs=2, num_splits=2, **ranked)
        yield rows("split_v", x, [1, -1], 1, outputs=2, num_splits=2, **ranked)
        yield rows("unpack", outputs=2, num=2, axis=-rank, **ranked)
        yield rows("pack", x, other(), values_count=2, axis=-2, **ranked)
        yield rows("concatenation", x, other(), axis=-1, **ranked)
        yield rows("pad mirror_pad", x, [[1, 0]] * rank, **ranked)
        yield rows("padv2", x, [[0, 1]] * rank, constant(), **ranked)
        yield rows("gather", x, [[1, 0], [2, 2]], axis=1, **ranked)
        yield rows("broadcast_to", x, shape, **ranked | {"shape": (1, shape[-1])})
        yield rows("tile", x, [2, *ones[1:]], **ranked)
        yield rows("reverse_v2", x, [1], **ranked)
        yield rows("mean sum reduce_max", x, [1, -1], **ranked | {"types": NUMBERS[:2]})
    few = {"types": NUMBERS[:2]}
    yield rows("reshape", new_shape=(4, -1), **few)
    yield rows("squeeze", shape=(1, 3, 1), **few)
    yield rows("transpose", x, [0, -1, 1, 2], **few)
    yield rows("slice", x, np.int64([0, 1, 1, 0]), np.int64([1, -1, 2, 4]), **few)
    for mask in ("begin", "end", "shrink_axis", "new_axis", "ellipsis"):
        bounds = [1, 1, 2, 1], [2, 3, -1, 3], [1, 1, 2, 1]
        yield rows("strided_slice", x, *bounds, **{f"{mask}_mask": 2}, **few)
    yield rows("strided_slice", x, [-1, 9, 4, 3], [-9, 0, 1, 0], [-1, -2, -1, -1], **few)
    yield rows("strided_slice", x, [1, 1], [2, 3], [1, 1], **few)
    yield rows("strided_slice", x, [1] * 4, [1, 2, 3, 2], [1] * 4, offset=True, **few)
    yield rows("split_v", x, [1, 2, 3], -2, outputs=3, num_splits=3, **few)
    for count in (10, 11):
        yield rows("concatenation", x, *[other()] * (count - 1), axis=1, **few)
    yield rows("pack", x, *[other()] * 10, values_count=11, **few)
    yield rows("concatenation", x, other(), activation="relu", **few)
    yield rows("concatenation", x, other(), like=rescaled, types=NUMBERS[1:3])
    yield rows("pad mirror_pad", x, np.int64(MARGINS), **few)
    yield rows("mirror_pad", x, MARGINS, mode=1, **few)
    yield rows("gather", x, np.int64([3, 0]), axis=-1, **few)
    yield rows("gather", x, 1, **few)
    yield rows("gather gather_nd", x, np.int16([1, 0]), types=FLOAT)
    yield rows("gather", x, [[1, 0, 3], [2, 2, 0]], axis=2, batch_dims=1, **few)
    yield rows("gather_nd", x, [[1, 3], [0, 2], [1, 1]])
    yield rows("embedding_lookup", [1, 0, 1], x, like=x)
    yield rows("reverse_v2", x, [1, 2], **few)
    yield rows("reverse_sequence", x, [2, 3], seq_dim=1, **few)
    yield rows("fill", [2, 3], constant())
    yield rows("dynamic_update_slice", x, other(1, 2, 2, 4), [1, 1, 3, 0])
    yield rows("space_to_depth depth_to_space", block_size=2)
    yield rows("space_to_batch_nd", x, [2, 3], [[1, 1], [0, 3]])
    yield rows("batch_to_space_nd", x, [2, 1], [[1, 0], [0, 2]])
    yield rows("space_to_batch_nd batch_to_space_nd", x, [2], [[1, 1]], shape=(2, 4, 3), **few)
    for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield rows(RESIZES, x, [7, 9], types=NUMBERS, **options)


def _linear():
    numbers, hybrid = {"types": NUMBERS}, {"types": FLOAT, "weights": "int8"}
    dilated = {"dilation_h_factor": 2, "dilation_w_factor": 2, "padding": "same"}
    yield rows("conv depthwise deconv fc", **numbers)
    yield rows("conv depthwise deconv fc", activation="relu6", **numbers)
    yield rows("conv depthwise deconv fc", **hybrid)
    yield rows("conv depthwise", **dilated, **numbers)
    yield rows("conv depthwise", stride=2, padding="same", kernel=(2, 3), **numbers)
    yield rows("conv", groups=2, **numbers)
    yield rows("conv deconv fc", quantized_bias_type=DType.INT64.value, types=["int16"])
    yield rows("depthwise", multiplier=2, **numbers)
    yield rows("deconv fc", bias=False, **numbers)
    yield rows("fc", keep_num_dims=True, **numbers)
    yield rows("fc", asymmetric_quantize_inputs=True, **hybrid)
    yield rows("fc", weights=weights(5, 4), **numbers)
    yield rows("fc", weights=weights(5, 4, dtype="int8"), types=FLOAT)
    yield rows("conv", weights=weights(4, 3, 3, 4), **numbers)
    yield rows("fully_connected", x, weights(5, 8), **numbers)
    strides = {"stride_h": 1, "stride_w": 1}
    yield rows("conv_2d", x, weights(4, 1, 1, 4), None, **strides, **numbers)
    yield rows(
        "depthwise_conv_2d", x, weights(1, 2, 2, 4), None, depth_multiplier=1, **strides, **numbers
    )
    yield rows("conv deconv", weights=nibbles(4, 3, 3, 4), types=("int8", "int16"))
    yield rows("depthwise", weights=nibbles(1, 3, 3, 4), types=("int8", "int16"))
    yield rows("fc", weights=nibbles(5, 4), types=("int8", "int16"))
    spread = [2, 4, 3, 3, 5], weights(2, 2, 2, 5, 3), x
    volume = {"shape": HIGH_RANKS[0], "types": FLOAT, "padding": 1, "stride_d": 1}
    yield rows("conv_3d_transpose", *spread, **strides, **volume)
    yield rows("conv3d", shape=HIGH_RANKS[0], types=FLOAT)
    for adj_x, adj_y in ((False, False), (True, False), (False, True), (True, True)):
        for right in (weights(4, 4), other(3, 1, 4, 4)):
            flags = {"adj_x": adj_x, "adj_y": adj_y}
            yield rows("batch_matmul", x, right, shape=(2, 4, 4), **flags, **numbers)
    yield rows("batch_matmul", x, weights(4, 5, dtype="int8"), types=FLOAT)
    for shape in HIGH_RANKS[:2]:
        yield rows("batch_matmul", x, other(shape[-1], 5), shape=shape, types=FLOAT)
        yield rows("fc", keep_num_dims=True, shape=shape, types=NUMBERS[:2])
    for kind in ("max", "average", "l2"):
        yield rows("pool", x, kind, **numbers)
        yield rows("pool", x, kind, 3, 2, "same", activation="relu6", **numbers)


def _others():
    yield rows(REDUCTIONS, x, [1, 2], keep_dims=True)
    yield rows(REDUCTIONS, x, [-1, 3], types=("float32", "int8", "bool"))
    yield rows("mean sum", x, [1, 2], like=rescaled, types=NUMBERS[1:])
    yield rows("mean sum reduce_max", x, [0, 1, 2, 3], types=NUMBERS[:2])
    yield rows("cumsum", x, 1)
    for dtype in (DType.INT32, DType.INT64):
        yield rows("arg_max arg_min", x, -1, like=dtype, output_type=dtype.value)
        yield rows("shape", like=dtype, out_type=dtype.value, types=FLOAT)
    yield rows("rank", like=DType.INT32, types=FLOAT)
    yield rows("where", like=DType.INT64, types=("bool", "float32"))
    yield rows("range", 2, 11, 4, types=FLOAT)
    yield rows("broadcast_args", [3, 1], [2, 1, 4], types=FLOAT)
    yield rows("one_hot", [[1, 0, 2]], 4, constant(), constant(), like=x, axis=1, types=FLOAT)
    yield rows("topk_v2", x, 3, outputs=2, types=["int32"])
    yield rows("unique", shape=(9,), outputs=2, idx_out_type=DType.INT32.value, types=["int32"])
    yield rows("rfft2d", x, [4, 8], like=DType.COMPLEX64, types=FLOAT)
    yield rows("bitcast", like=DType.UINT8, types=["int32", "plain int8"])
    yield rows("bitcast", like=DType.INT32, types=["plain uint8"])
    yield rows("matrix_diag", types=FLOAT)
    yield rows("matrix_set_diag", x, other(2, 4, 4), types=FLOAT)
    yield rows("scatter_nd", [[2], [0]], x, [3, 4, 6, 4], like=x, types=FLOAT)
    yield rows("sparse_to_dense", [[0, 1], [2, 0]], [3, 2], x, constant(), shape=(2,), types=TYPES)
    yield rows("segment_sum", x, [0, 0, 1], shape=(3, 4), types=FLOAT)
    for kind in ("sum", "prod", "max", "min"):
        yield rows(f"unsorted_segment_{kind}", x, [[0, 2, 1, 0]] * 2, 3, types=FLOAT)
    yield rows("multinomial", x, 5, like=DType.INT32, shape=(2, 4), seed=1, types=FLOAT)
    yield rows("random_uniform random_standard_normal", [2, 3], like=x, seed=1, types=FLOAT)
    yield rows("non_max_suppression_v4", *BOXES, outputs=2, shape=(6, 4), types=FLOAT)
    yield rows(
        "non_max_suppression_v5", *BOXES, np.float32(0), outputs=3, shape=(6, 4), types=FLOAT
    )

    step = SEQUENCE | {"shape": (2, 4), "activation": "relu"}
    memory = state(2, 3), state(2, 5)
    yield rows("rnn", x, *rnn(5), **step)
    yield rows("lstm", x, *lstm(5, 3), *memory, **step)
    basic = x, other(2, 3), weights(12, 7), weights(12), other(2, 3)
    yield rows("lstm", *basic, kernel_type=1, outputs=4, **step | {"activation": "tanh"})
    yield rows("svdf", x, weights(6, 4), weights(6, 5), weights(3), state(2, 30), rank=2, **step)
    yield rows("unidirectional_sequence_rnn", x, *rnn(5), **SEQUENCE)
    yield rows("unidirectional_sequence_rnn", x, *rnn(5, 3), time_major=True, **SEQUENCE)
    yield rows("unidirectional_sequence_lstm", x, *lstm(5, 3), *memory, *[None] * 4, **SEQUENCE)
    cells = x, *lstm(5), state(2, 5), state(2, 5), *[None] * 4
    yield rows("unidirectional_sequence_lstm", *cells, **SEQUENCE)
    for merged in (False, True):
        both = SEQUENCE | {"merge_outputs": merged, "outputs": 2 - merged, "time_major": False}
        yield rows("bidirectional_sequence_rnn", x, *rnn(5), *rnn(6), *[None] * 3, **both)
        cells = *lstm(5, 3), *lstm(5, 3), *memory, *memory, *[None] * 9
        yield rows("bidirectional_sequence_lstm", x, *cells, **both)


ROWS = [row for part in (_elementwise, _moving, _linear, _others) for rs in part() for row in rs]
_OUTPUT_TYPES = {
    "NON_MAX_SUPPRESSION_V4": (DType.INT32, DType.INT32),
    "NON_MAX_SUPPRESSION_V5": (DType.INT32, DType.FLOAT32, DType.INT32),
}


class Example(NamedTuple):
    """A row in one type. With `fed`, its shapes, axes and bounds come in as inputs."""

    row: Row
    dtype: str
    fed: bool = False

    def build(self):
        """A new net of the one op, and values for its inputs."""
        row, (style, _, dtype) = self.row, self.dtype.rpartition(" ")
        net = Net(dtype, row.shape, {"plain": None, "scaled": (0.01,)}.get(style, ...))
        operands = [o(net) if callable(o) else o for o in row.operands]
        options = {k: o(net) if callable(o) else o for k, o in row.options.items()}
        getattr(net, row.method)(*operands, **options)
        (op,) = net.graph.ops
        for tensor, dtype in zip(op.outputs, _OUTPUT_TYPES.get(op.kind, ()), strict=False):
            tensor.dtype = dtype
        feeds = [noise(tensor, tensor.shape, row.positive) for tensor in net.graph.inputs]
        for tensor in _bounds(op) if self.fed else ():
            feeds.append(tensor.value)
            tensor.data = None
            net.graph.inputs.append(tensor)
        return Built(op, net.bytes(*op.outputs), feeds, net.graph.inputs)

    def __str__(self):
        op = self.build().op
        operands = " ".join(f"{t.dtype.label}{list(t.shape)}" for t in op.operands[:4])
        options = {field: value for field, value in op.options.fields.items() if value}
        return f"{op.kind} {self.dtype}{', fed' * self.fed}: {operands} {options}"


class Built(NamedTuple):
    op: Op
    model: bytes
    feeds: list
    inputs: list


def _bounds(op):
    sizes = (DType.INT32, DType.INT64)
    return [t for t in op.operands if t.is_constant and t.dtype in sizes and not t.quant]


def noise(tensor, shape, positive=False):
    random = np.random.default_rng([*shape, *tensor.name.encode()])
    if tensor.dtype.numpy.kind in "fc":
        value = 3 * random.standard_normal(shape)
        return np.asarray(abs(value) + 0.5 if positive else value, tensor.dtype.numpy)
    low, high = tensor.dtype.limits if tensor.quant and tensor.dtype.bits < 32 else (-9, 9)
    if positive:
        low = tensor.quant.zero_point + (high - low) // 16 if tensor.quant else 1
    low, high = np.clip([low, high], *tensor.dtype.limits)
    return np.asarray(random.integers(low, high + 1, shape), tensor.dtype.numpy)


def _has_bounds(row):
    return row.method != "pool" and any(isinstance(o, int | list | tuple) for o in row.operands)


EXAMPLES = [Example(row, dtype) for row in ROWS for dtype in row.types]
EXAMPLES += [Example(row, row.types[0], fed=True) for row in ROWS if _has_bounds(row)]


def isolated(function, jobs, per_process=10_000):
    """`function(*job)` for each job, or None where an interpreter refuses it or crashes."""
    return sandbox.call(_fork_for, function, jobs, per_process)  # a small process forks fast


def _fork_for(function, jobs, per_process):
    with suppress(ImportError):  # once, and not in each fork
        import_module("tflite_micro.python.tflite_micro.runtime")
    results = []
    while batch := jobs[len(results) :][:per_process]:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            _serve(function, batch, writer)
        os.close(writer)
        with open(reader, "rb") as pipe:
            try:
                results += (pickle.load(pipe) for _ in batch)
            except EOFError:
                results.append(None)
        os.waitpid(child, 0)
    return results


def _serve(function, jobs, writer):
    try:
        with open(writer, "wb") as pipe:
            for job in jobs:
                signal.alarm(60)
                result = None
                with suppress(RuntimeError, ValueError):
                    result = function(*job)
                pickle.dump(result, pipe)
                pipe.flush()
    finally:
        os._exit(0)


@cache
def on_litert():
    """Each example, built, with LiteRT's outputs or None. They are shared: change none."""
    built = [example.build() for example in EXAMPLES]
    answers = isolated(oracle.run, [(each.model, each.feeds) for each in built])
    return list(zip(EXAMPLES, built, answers, strict=True))


def valid():
    """Those that LiteRT runs."""
    return [outcome for outcome in on_litert() if outcome[2] is not None]
