"""Models whose peak lies in a few wide layers, and what must hold when their arena shrinks."""

from random import Random

import numpy as np

import tflite_post
from tests import oracle
from tests.nets import Net, encoding
from tflite_post.format import read
from tflite_post.format.indexed_metadata import MEMORY_PLAN


def bottlenecks(dtype="int8", blocks=2):
    net = Net(dtype, (1, 48, 32, 4))
    y = net.x
    for _ in range(blocks):
        y = net.conv(net.depthwise(net.conv(y, 32, 1)), 4, 1)
    return net.bytes(y)


def has_plan(model):
    return read(bytes(model)).get_metadata(MEMORY_PLAN) is not None


def micro_outputs(model, seed=0):
    inputs = oracle.random_inputs(model, seed, dynamic_size=1)
    count = len(oracle.interpreter(model).get_output_details())
    return [value.tobytes() for value in oracle.run_micro(model, inputs, count)]


def shrunk(original, **options):
    """The result, which has the same outputs on both runtimes and needs no more arena.

    Only the padding that a vendor's kernels need may cost some.
    """
    result = tflite_post.optimize(original, **options)
    assert micro_outputs(result) == micro_outputs(original)
    inputs = oracle.random_inputs(original, dynamic_size=1 if "target" in options else 2)
    oracle.assert_same_outputs(original, result, "exact", inputs)
    is_lowered = any(rule.startswith("pad_") for rule, _, _ in result.report.fired)
    assert is_lowered or result.report.arena.after <= result.report.arena.before
    return result


def random_model(seed):
    random = Random(seed)
    dtype = random.choice(["int8", "int16", "float32"])
    shape = random.choice([1, 1, 1, -1, -1, 2]), random.randint(17, 50), random.randint(9, 26)
    net = Net(dtype, (*shape, random.randint(1, 4)), seed=seed)
    steps = _Steps(net, random)
    y, outputs = net.x, []
    for _ in range(random.randint(1, 2)):
        y = steps._widen(y)
        for _ in range(random.randint(1, 4)):
            y = random.choice(steps.all)(y)
        outputs += [net.conv(y, 1, 1)] * (random.random() < 0.2)
        y = steps._narrow(y)
        for _ in range(random.choice([0, 0, 1, 2])):
            y = random.choice(steps.all)(y)
        outputs += [y] * (random.random() < 0.2)
    return net.bytes(*dict.fromkeys([*outputs, y]))


class _Steps:
    """Each public method adds a few ops to an image."""

    def __init__(self, net, random):
        self.net, self.random = net, random
        self.all = [getattr(self, name) for name in vars(_Steps) if not name.startswith("_")]

    def _widen(self, x):
        kernel = self.random.choice([1, 3])
        if x.is_quantized:
            return self.net.conv(x, self.random.choice([16, 19, 24, 32]), kernel, "same")
        return self.net.depthwise(x, kernel, multiplier=max(32 // x.shape[3], 1))

    def _narrow(self, x):
        """A float CONV_2D would end the tiled block."""
        depth = min(self.random.randint(1, 4), x.shape[3])
        if x.is_quantized:
            return self.net.conv(x, depth, 1)
        return self.net.slice(x, [0, 0, 0, x.shape[3] - depth], [-1] * 4)

    def _window(self, x, dilations):
        """Kernel, padding and options that leave something of `x`."""
        kernel, strides, dilation = (
            self.random.choices(sizes, k=2) for sizes in (range(1, 6), (1, 1, 1, 2, 3), dilations)
        )
        fits = all(k * d < size for k, d, size in zip(kernel, dilation, x.shape[1:3], strict=True))
        options = dict(zip(("stride_h", "stride_w"), strides, strict=True))
        if len(dilations) > 1:
            options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
        return kernel, self.random.choice(["same", "valid"]) if fits else "same", options

    def conv(self, x):
        kernel, padding, options = self._window(x, (1, 1, 2, 3))
        return self.net.conv(x, self.random.randint(3, 17), kernel, padding, **options)

    def depthwise(self, x):
        kernel, padding, options = self._window(x, (1, 1, 2, 3))
        return self.net.depthwise(x, kernel, padding, self.random.choice([1, 1, 2]), **options)

    def pool(self, x):
        kernel, padding, options = self._window(x, (1,))
        kind = self.random.choice(["max", "average"])
        return self.net.pool(x, kind, min(kernel), padding=padding, **options)

    def pad(self, x):
        rows, columns, channels = (self.random.choices(range(most), k=2) for most in (6, 3, 2))
        return self.net.pad(x, [[0, 0], rows, columns, channels])

    def residual(self, x):
        branch = self.net.depthwise(x, self.random.choice([2, 3, 5]))
        join = self.random.choice([self.net.add, self.net.sub, self.net.mul])
        return join(*self.random.sample([x, branch], 2), like=branch)

    def broadcast(self, x):
        _, height, width, depth = x.shape
        shape = self.random.choice([(depth,), (width, 1), (1, height, 1, 1), (1, 1, width, depth)])
        if self.random.random() < 0.5:
            return self.net.mul(x, self.net.normal(*shape), like=x)
        return self.net.add(x, self.net.input(x.dtype.label, shape), like=x)

    def activation(self, x):
        if x.is_quantized and self.random.random() < 0.3:
            scale, zero_point = (1 / 256, -128) if x.dtype.bits == 8 else (1 / 32768, 0)
            return self.net.logistic(x, like=encoding(x.dtype.label, scale, zero_point))
        kinds = ["RELU", "LEAKY_RELU"] + ["TANH", "LOGISTIC", "HARD_SWISH"] * x.dtype.is_float
        return self.net.op(self.random.choice(kinds), x, like=x)

    def concatenate(self, x):
        other = self.random.choice([x, self.net.pool(x, size=3, padding="same")])
        return self.net.concatenation(x, other, axis=self.random.choice([1, 2, 3, -1]))

    def split(self, x):
        even = [axis for axis in (1, 2, 3) if x.shape[axis] % 2 == 0]
        if not even:
            return x
        a, b = self.net.split(np.int32(self.random.choice(even)), x, outputs=2, num_splits=2)
        return self.net.add(a, b, like=x) if self.random.random() < 0.7 else b

    def crop(self, x):
        axis, begins, sizes = self.random.randint(1, 3), [0] * 4, [-1] * 4
        begins[axis] = self.random.randint(0, x.shape[axis] // 3)
        sizes[axis] = max(x.shape[axis] - begins[axis] - self.random.randint(0, 3), 1)
        return self.net.slice(x, begins, sizes)

    def resize(self, x):
        if x.nbytes > 40_000:
            return x
        size = [x.shape[1] * self.random.randint(1, 4), x.shape[2] + self.random.randint(0, 3)]
        kinds = ["RESIZE_NEAREST_NEIGHBOR"] + ["RESIZE_BILINEAR"] * (x.dtype.bits != 16)
        is_centred = self.random.random() < 0.5
        return self.net.op(self.random.choice(kinds), x, size, half_pixel_centers=is_centred)

    def deconv(self, x):
        batch, height, width, depth = x.shape
        if x.nbytes > 40_000 or batch == -1:
            return x
        kernel, stride = self.random.choices(range(1, 6), k=2), self.random.randint(1, 3)
        is_same = self.random.random() < 0.7
        extra = [0 if is_same else max(k - stride, 0) for k in kernel]
        shape = [batch, height * stride + extra[0], width * stride + extra[1], 8]
        weights, bias = self.net.parameters(x, (8, *kernel, depth), 0)
        options = {"padding": int(not is_same), "stride_h": stride, "stride_w": stride}
        return self.net.transpose_conv(shape, weights, x, bias, like=x, **options)

    def shuffle(self, x):
        fits = x.shape[3] % 4 == 0 and x.dtype.bits != 16
        return self.net.depth_to_space(x, block_size=2) if fits else x
