"""A model loaded into LiteRT, TensorFlow Lite or TFLite Micro. Only for use in a sandbox."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from tflite_post.format import ModelFile, load, read
from tflite_post.ir import Array
from tflite_post.runtime.sandbox import Cause, RunError, step

_PACKAGES = {
    "litert": "ai_edge_litert.interpreter",
    "tensorflow": "tensorflow.lite.python.interpreter",
}


class Kernels(Enum):
    BUILTIN = "the builtin kernels"
    DEFAULT = "the default delegate"
    OWN = "the builtin kernels and our own"
    MICRO = "TFLite Micro"


class Engine(NamedTuple):
    """Whose interpreter to use, and how many seconds one call may take."""

    package: str = "litert"
    timeout: float = 60

    def open(self, file: ModelFile, kernels: Kernels, keep_all: bool = False) -> Session:
        if kernels is Kernels.MICRO:
            return MicroSession(file, self, keep_all)
        return Session(file, self, kernels, keep_all)


def has_micro() -> bool:
    return find_spec("tflite_micro") is not None


class Session:
    def __init__(self, file: ModelFile, engine: Engine, kernels: Kernels, keep_all: bool) -> None:
        warnings.simplefilter("ignore")
        api = import_module(_PACKAGES[engine.package])
        resolver = "AUTO" if kernels is Kernels.DEFAULT else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        self.timeout = engine.timeout
        with step(self.timeout, Cause.NOT_LOADED):
            self.interpreter: Any = api.Interpreter(
                **{"model_content" if isinstance(file, bytes) else "model_path": file},
                num_threads=1,
                experimental_op_resolver_type=api.OpResolverType[resolver],
                experimental_preserve_all_tensors=keep_all,
            )

    def allocate(self) -> None:
        with step(self.timeout):
            self.interpreter.allocate_tensors()

    def run(self, feeds: Mapping[int, Array]) -> None:
        """Run the first graph. `feeds` are by tensor number, in the order of its inputs."""
        with step(self.timeout):
            for number, value in feeds.items():
                self.interpreter.resize_tensor_input(number, value.shape)
            self.interpreter.allocate_tensors()
            for number, value in feeds.items():
                self.interpreter.set_tensor(number, np.require(value, requirements="C"))
            self.interpreter.invoke()

    def run_signature(self, key: str, feeds: Mapping[str, Array]) -> None:
        with step(self.timeout):
            self.interpreter.get_signature_runner(key)(**feeds)

    def read(self, number: int, graph: int = 0, borrow: bool = False) -> Array | None:
        """A copy of a tensor or a borrowed view, or None where Python cannot have it."""
        try:
            if borrow and not graph:
                return np.asarray(self.interpreter.tensor(number)())
            value: Array = np.asarray(self.interpreter.get_tensor(number, graph))
        except ValueError:
            return self._if_empty(number, graph)
        return value

    def _if_empty(self, number: int, graph: int) -> Array | None:
        """An empty tensor has no memory to read. The public call would list all tensors."""
        with suppress(ValueError):
            details = self.interpreter._get_tensor_details(number, graph)
            if 0 in details["shape"]:
                return np.zeros(details["shape"], details["dtype"])
        return None


class MicroSession(Session):
    def __init__(self, file: ModelFile, engine: Engine, keep_all: bool) -> None:
        api = import_module("tflite_micro.python.tflite_micro.runtime")
        config = "kPreserveAllTensors" if keep_all else "kAllocationRecording"
        self.timeout = engine.timeout
        # It gives an output by its position, and any other tensor only if it keeps all.
        self.outputs = [] if keep_all else [t.origin for t in read(load(file)).graphs[0].outputs]
        with step(self.timeout, Cause.NOT_LOADED):
            self.interpreter = api.Interpreter.from_bytes(
                bytes(load(file)),
                arena_size=1 << 29,
                intrepreter_config=api.InterpreterConfig[config],
            )

    def run(self, feeds: Mapping[int, Array]) -> None:
        with step(self.timeout):
            for position, value in enumerate(feeds.values()):
                self.interpreter.set_input(np.require(value, requirements="C"), position)
            self.interpreter.invoke()

    def run_signature(self, key: str, feeds: Mapping[str, Array]) -> None:
        raise RunError("TFLite Micro runs only the first graph", Cause.NOT_LOADED)

    def read(self, number: int, graph: int = 0, borrow: bool = False) -> Array | None:
        try:
            if number in self.outputs:
                return np.array(self.interpreter.get_output(self.outputs.index(number)))
            return np.array(self.interpreter.GetTensor(number, graph)["tensor_data"])
        except (RuntimeError, ValueError):
            return None
