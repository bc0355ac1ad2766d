"""The user's own inputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from tflite_post.errors import UsageError
from tflite_post.ir import Array, DType, Graph, Model, Tensor
from tflite_post.ops.quantization import to_stored
from tflite_post.validate.measure import fits

Feeds = Mapping[Tensor, Array]


@runtime_checkable
class _ArrayLike(Protocol):
    def __array__(self) -> Array: ...


Data: TypeAlias = str | os.PathLike[str] | _ArrayLike | Mapping[str, Any] | Sequence[Any]
"""A .npz or .npy file, an array, arrays by input name or signature key, or a list of samples."""

_UNNAMED = "arr_{}"  # as `numpy.savez` names positional arrays


def load_samples(data: Data) -> dict[str, Array]:
    is_file = isinstance(data, str | os.PathLike)
    try:
        if not isinstance(data, str | os.PathLike):
            return _named(data)
        with open(data, "rb") as file:
            return _named(np.load(file))
    except Exception as error:  # numpy passes on those of zipfile, zlib, pickle and more
        wanted = "a readable .npz or .npy file" if is_file else "arrays of one shape for each input"
        raise UsageError(f"--data is not {wanted}: {error}") from None


def _named(loaded: object) -> dict[str, Array]:
    arrays = loaded if isinstance(loaded, Mapping) else {_UNNAMED.format(0): loaded}
    return {name: np.asarray(array) for name, array in arrays.items()}


def samples_by_graph(model: Model, arrays: Mapping[str, Array]) -> dict[Graph, list[Feeds]]:
    """An entry gets samples if each of its inputs has an array."""
    keys = {graph: _keys(model, graph, arrays) for graph in model.entries}
    samples = {graph: _samples_for(keys[graph], arrays) for graph in model.entries}
    if not any(samples.values()):
        given = ", ".join(map(repr, arrays)) or "no array"
        names = ", ".join(repr(tensor.name) for tensor in model.graphs[0].inputs) or "none"
        raise UsageError(f"--data has {given}, but the inputs are {names}.")
    used = {key for by_input in keys.values() for taken in by_input.values() for key in taken}
    if unused := [key for key in _positional(arrays) if key not in used]:
        raise UsageError(
            f"--data has unnamed arrays that no input takes, from '{unused[0]}' on. Give each "
            "input one array, by name or in order, with its samples stacked along a first axis."
        )
    return samples


def _positional(arrays: Mapping[str, Array]) -> list[str]:
    return list(takewhile(arrays.__contains__, map(_UNNAMED.format, count())))


def _keys(model: Model, graph: Graph, arrays: Mapping[str, Array]) -> dict[Tensor, list[str]]:
    """The arrays of each input, if all have some. An only input takes every unnamed array."""
    keys = {}
    for tensor in graph.inputs:
        if (key := _key(model, graph, tensor, arrays)) is None:
            return {}
        takes_all = len(graph.inputs) == 1 and key == _UNNAMED.format(0)
        keys[tensor] = _positional(arrays) if takes_all else [key]
    return keys


def _samples_for(keys: Mapping[Tensor, list[str]], arrays: Mapping[str, Array]) -> list[Feeds]:
    columns = [
        [value for key in taken for value in _split(_typed(arrays[key], tensor), tensor)]
        for tensor, taken in keys.items()
    ]
    counts = set(map(len, columns))
    if len(counts) > 1 or 0 in counts:
        raise UsageError("--data needs the same number of samples, at least one, for each input.")
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _key(model: Model, graph: Graph, tensor: Tensor, arrays: Mapping[str, Array]) -> str | None:
    """An input's array goes by its name, its signature key, its position, or is the only one."""
    keyed = (item for signature in model.signatures_of(graph) for item in signature.inputs.items())
    names = [tensor.name, *(key for key, target in keyed if target is tensor)]
    if graph is model.graphs[0]:
        names.append(_UNNAMED.format(graph.inputs.index(tensor)))
    if len(arrays) == len(graph.inputs) == len(model.entries) == 1:
        names += arrays
    return next((name for name in names if name in arrays), None)


def _typed(array: Array, tensor: Tensor) -> Array:
    """Floats are real numbers, and are quantized for an input that is; integers are as stored."""
    if array.dtype.kind == "O" and all(isinstance(item, str | bytes) for item in array.flat):
        array = np.array(array.tolist())  # as TensorFlow hands out strings
    if tensor.dtype is DType.STRING and array.dtype.kind in "SU":
        return np.char.encode(array) if array.dtype.kind == "U" else array
    if array.dtype.kind in "biufc" and tensor.dtype.is_plain:
        if array.dtype.kind == "f" and tensor.is_quantized:
            return to_stored(array, tensor)
        typed = array.astype(tensor.dtype.numpy)
        if not tensor.dtype.is_integer or np.array_equal(typed, array):
            return typed
    raise UsageError(
        f"--data has {array.dtype} values that the "
        f"{tensor.dtype.label} input '{tensor.name}' cannot hold."
    )


def _split(array: Array, tensor: Tensor) -> Iterator[Array]:
    """Samples are stacked along a new first axis or the batch axis, or there is just one."""
    shape = () if tensor.shape is None else tensor.shape
    batch = max(shape[0], 1) if shape else 1
    if array.ndim and fits(array.shape[1:], shape):
        yield from map(np.asarray, array)
    elif array.ndim and fits((batch, *array.shape[1:]), shape) and not len(array) % batch:
        yield from (array[start : start + batch] for start in range(0, len(array), batch))
    elif fits(array.shape, shape):
        yield array
    elif fits((1, *array.shape), shape):
        yield array[None]
    else:
        raise UsageError(
            f"--data has the shape {list(array.shape)} for the input '{tensor.name}', which takes "
            f"{list(shape)}. Stack the samples along a first axis."
        )
