"""The user's own inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tflite_post.analysis.quantization import to_stored
from tflite_post.errors import UsageError
from tflite_post.ir import Array, DType, Graph, Model, Tensor

Data: TypeAlias = "str | os.PathLike[str] | Array | Mapping[str, Array] | Sequence[Array]"
"""A .npz or .npy file, an array, arrays by input name or signature key, or a list of samples."""

_UNNAMED = "arr_{}"  # as `numpy.savez` names positional arrays


def load_samples(data: Data) -> dict[str, Array]:
    try:
        loaded = np.load(data) if isinstance(data, str | os.PathLike) else data
        arrays = loaded if isinstance(loaded, Mapping) else {_UNNAMED.format(0): loaded}
        return {name: np.asarray(array) for name, array in arrays.items()}
    except Exception as error:  # numpy passes on those of zipfile, zlib, pickle and more
        raise UsageError(f"--data is not a readable .npz or .npy file: {error}") from None


def samples_for(
    model: Model, graph: Graph, arrays: Mapping[str, Array]
) -> list[dict[Tensor, Array]]:
    """One feed for each sample, or none if the arrays are not meant for this graph."""
    columns: dict[Tensor, list[Array]] = {}
    for position, tensor in enumerate(graph.inputs):
        keys = [k for s in model.signatures_of(graph) for k, t in s.inputs.items() if t is tensor]
        names = [tensor.name, *keys]
        if graph is model.graphs[0]:
            names += [
                _UNNAMED.format(position),
                *(arrays if len(graph.inputs) == len(arrays) == 1 == len(model.entries) else ()),
            ]
        name = next((name for name in names if name in arrays), None)
        if name is None:
            return []
        columns[tensor] = list(_split(_typed(arrays[name], tensor), tensor))
    if len(counts := {len(column) for column in columns.values()}) > 1 or 0 in counts:
        raise UsageError("--data needs the same number of samples, at least one, for each input.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _typed(array: Array, tensor: Tensor) -> Array:
    """Floats are real numbers, and are quantized for an input that is; integers are as stored."""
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
    shape = tensor.shape or ()

    def fits(given: Sequence[int]) -> bool:
        return len(given) == len(shape) and all(
            n in (g, -1) for g, n in zip(given, shape, strict=True)
        )

    if fits(array.shape[1:]) and array.ndim:
        yield from map(np.asarray, array)
    elif (
        array.ndim
        and shape
        and fits((batch := max(shape[0], 1), *array.shape[1:]))
        and not len(array) % batch
    ):
        yield from array.reshape(-1, batch, *array.shape[1:])
    elif fits(array.shape) or fits((1, *array.shape)):
        yield array if fits(array.shape) else array[None]
    else:
        raise UsageError(
            f"--data has the shape {list(array.shape)} for the input '{tensor.name}', which takes "
            f"{list(shape)}. Stack the samples along a first axis."
        )
