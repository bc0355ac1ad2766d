"""Seeded damage to the tests' own models, and what the API makes of it."""

import struct
import warnings
from contextlib import suppress
from functools import cache
from random import Random

import numpy as np

import tflite_post
from tests.format import objects
from tests.random_graphs import random_fitting_case
from tflite_post.format import read, write
from tflite_post.ir import NO_OPTIONS, Buffer, Declared, DType, Quant
from tflite_post.ops import OPS

_ORIGINALS = 5000
_MUTANTS_OF_EACH = 20
_KINDS = sorted(kind for kind, op in OPS.items() if op.versions)
_INTEGERS = (0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, 64, 127, -128, 1 << 15, 2**31 - 1, -(2**31))
_SIZES = (0, 1, 1, 2, 3, 4, -1, 1000, 1 << 16, 2**31 - 1)
_FLOATS = (0, -0.0, 1, -1, 0.5, 1e-45, 1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan)
_REQUESTS = [
    *[{}] * 8,
    {"strip_io": True},
    {"strip_names": True},
    {"explain": True},
    {"input_type": "int8"},
    {"input_type": "float32", "output_type": "float32"},
    {"batch": 2},
]


@cache
def _original(number):
    if number % 25 == 0:  # every part of the format
        return objects.zipped({"labels": b"cat"}, objects.rich().pack()), {}
    return random_fitting_case(number)


def mutant(seed):
    """A damaged model's bytes, and options for `optimize`, or None for `inspect`."""
    random = Random(seed)
    content, options = _original(seed // _MUTANTS_OF_EACH % _ORIGINALS)
    if random.random() < 0.5:
        content = _with_changed_bytes(content, random)
    else:
        content = _Vandal(content, random).damaged()
    if random.random() < 0.1:
        return content, None
    options = options if random.random() < 0.3 else {"lossy": random.random() < 0.5}
    return content, options | random.choice(_REQUESTS)


def is_accepted(content, options):
    """False for a clear refusal. Any other error, or a warning, is raised."""
    with warnings.catch_warnings(), suppress(tflite_post.Error):
        warnings.simplefilter("error")
        if options is None:
            str(tflite_post.inspect(content, tensors=True))
            return True
        result = tflite_post.optimize(content, validate=False, **options)
        str(result.report)
        try:
            read(bytes(result))
        except tflite_post.Error as error:
            raise AssertionError(f"the result cannot be read: {error}") from None
        return True
    return False


def _with_changed_bytes(content, random):
    changed = bytearray(content)
    for _ in range(random.choice((1, 1, 2, 3, 8))):
        at, other = (random.randrange(len(content) - 4) for _ in range(2))
        word = slice(at & ~3, (at & ~3) + 4)
        match random.randrange(4):
            case 0:
                changed[at] ^= 1 << random.randrange(8)
            case 1:
                changed[at] = random.choice((0, 255, random.randrange(256)))
            case 2:
                changed[word] = struct.pack("<i", random.choice(_INTEGERS))
            case 3:
                changed[word] = content[other & ~3 :][:4]
    return bytes(changed[: random.randrange(len(content))] if random.random() < 0.02 else changed)


class _Vandal:
    """Keeps the file well formed, so that the damage gets past the reader."""

    def __init__(self, content, random):
        self.model, self.random, self.pick = read(content), random, random.choice
        self.graph = self.pick(self.model.graphs)
        self.tensors = self.graph.tensors()

    def damaged(self):
        on_tensors = [self.shape, self.shape, self.dtype, self.quantization, self.values, self.role]
        on_ops = [self.kind, self.option, self.inputs, self.outputs] * bool(self.graph.ops)
        for _ in range(self.pick((1, 1, 1, 2, 3))):
            change = self.pick(on_tensors + on_ops)
            change(self.pick(self.tensors if change in on_tensors else list(self.graph.ops)))
        return bytes(write(self.model))

    def altered(self, items, choices):
        """With an item changed, added or removed, or all shuffled or gone."""
        items, at = list(items), self.random.randint(0, max(len(items) - 1, 0))
        match self.random.randrange(9):
            case 0 | 1 | 2 | 3:
                items[at : at + 1] = [self.pick(choices)]
            case 4:
                items.insert(self.pick((at, len(items))), self.pick(choices))
            case 5 | 6:
                del items[at : at + 1]
            case 7:
                self.random.shuffle(items)
            case 8:
                items.clear()
        return tuple(items)

    def shape(self, tensor):
        if not tensor.is_constant:
            tensor = self.pick([tensor, *self.graph.inputs])  # only these are believed
        tensor.shape = self.altered(tensor.shape or (), _SIZES)
        tensor.declared = Declared.of(tensor.shape)
        self.refill(tensor)

    def dtype(self, tensor):
        dtype, old = self.pick(list(DType)), tensor.dtype
        for each in self.pick(([tensor], [tensor], [t for t in self.tensors if t.dtype is old])):
            each.dtype = dtype
            self.refill(each)

    def refill(self, tensor):
        if tensor.data and tensor.nbytes < 1 << 16 and self.random.random() < 0.9:
            tensor.data = Buffer(np.resize(tensor.data.view, tensor.nbytes).tobytes())

    def quantization(self, tensor):
        scales, zero_points, axis = [0.5], [0], 0
        if old := tensor.quant:
            scales, zero_points, axis = old.scales, old.zero_points, old.axis
        match self.random.randrange(5):
            case 0:
                scales = self.altered(scales, _FLOATS)
            case 1:
                zero_points = self.altered(zero_points, (*_INTEGERS, 2**63 - 1))
            case 2:
                axis = self.pick(_INTEGERS)
            case 3:
                count = self.pick((0, *(tensor.shape or ()))) % 100
                scales, zero_points = [0.5] * count, [0] * count
        tensor.quant = Quant(np.float32(scales).tobytes(), np.int64(zero_points).tobytes(), axis)

    def values(self, _):
        if constants := [t for t in self.tensors if t.value is not None and t.value.size]:
            tensor = self.pick(constants)
            value = tensor.value.flatten()
            where = self.pick((self.random.randrange(value.size), slice(None)))
            with np.errstate(all="ignore"):
                value[where] = np.array(self.pick(_FLOATS if tensor.dtype.is_float else _INTEGERS))
            tensor.data = Buffer(value.tobytes())

    def role(self, tensor):
        match self.random.randrange(5):
            case 0:
                self.graph.inputs = list(self.altered(self.graph.inputs, self.tensors))
            case 1:
                self.graph.outputs = list(self.altered(self.graph.outputs, self.tensors))
            case 2:
                tensor.is_variable = True
            case 3:
                tensor.data = None
            case 4:
                tensor.data = Buffer(bytes(min(tensor.nbytes, 1 << 16)))

    def kind(self, op):
        other = self.pick(list(self.graph.ops))
        op.kind = self.pick((other.kind, self.pick(_KINDS), self.pick(_KINDS)))
        op.options = self.pick((op.options, other.options, NO_OPTIONS))

    def option(self, op):
        if not op.options.fields:
            return
        field, old = self.pick(list(op.options.fields.items()))
        if isinstance(old, bool):
            op.options = op.options.replace(**{field: not old})
        elif isinstance(old, int):  # some fields are one byte wide
            op.options = op.options.replace(**{field: self.pick((0, 1, 2, 3, 4, 5, 9, 127, -1))})
        elif isinstance(old, float):
            op.options = op.options.replace(**{field: float(self.pick(_FLOATS))})
        elif isinstance(old, tuple) and not op.options.graphs:
            op.options = op.options.replace(**{field: self.altered(old, _INTEGERS)})

    def inputs(self, op):
        op.inputs = [*self.altered(op.inputs, [None, None, *self.tensors])]

    def outputs(self, op):
        op.outputs = [*self.altered(op.outputs, [self.pick(self.tensors).like((1,))])]
