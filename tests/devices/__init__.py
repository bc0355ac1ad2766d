"""Runs a model on the real kernels of a device. `.ci/run` installs what each needs."""

import importlib.util
import os
import pickle
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests import oracle
from tflite_post.format import read

_SECONDS = 240


class Run(NamedTuple):
    outputs: list | None  # None if the model does not run
    left_on_cpu: int = 0
    log: str = ""


class Gpu:
    """A back end of `gpu_server.py`."""

    def __init__(self, name, python):
        self.command = [python, Path(__file__).with_name("gpu_server.py"), name]
        self.process = None

    def run(self, model, inputs, like):
        """`like` has an array of the right size and type for each output."""
        self.process = self.process or subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        sides = ([(value.tobytes(), value.dtype.str) for value in side] for side in (inputs, like))
        try:
            pickle.dump((bytes(model), *sides), self.process.stdin)
            self.process.stdin.flush()
            if not select.select([self.process.stdout], [], [], _SECONDS)[0]:
                raise TimeoutError
            left, found, log = pickle.load(self.process.stdout)
        except (EOFError, OSError):
            self.close()
            return Run(None, log="it crashed or hung")
        if found is None:
            return Run(None, log=log)
        values = [np.frombuffer(raw, one.dtype) for raw, one in zip(found, like, strict=False)]
        return Run(values, left, log)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def takes(self, model):
        return True


class Accelerator(Gpu):
    """LiteRT's own, on the Vulkan driver that VK_ICD_FILENAMES names."""

    def __init__(self):
        if not os.environ.get("VK_ICD_FILENAMES"):
            pytest.skip("needs a Vulkan driver in VK_ICD_FILENAMES")
        super().__init__("accelerator", sys.executable)


class ClassicDelegate(Gpu):
    """The OpenGL back end of the delegate that most Android apps ship."""

    def __init__(self):
        python = os.environ.get("MEDIAPIPE_PYTHON")
        super().__init__("classic", python or pytest.skip("needs MEDIAPIPE_PYTHON"))

    def takes(self, model):
        graph = read(bytes(model)).graphs[0]
        ends = (*graph.inputs, *graph.outputs)
        return len(graph.inputs) == 1 and all(t.dtype.label == "float32" for t in ends)


class CortexM:
    """TFLite Micro with CMSIS-NN under QEMU, by the programs in the folder of samples."""

    def __init__(self, samples, core):
        if not shutil.which("qemu-system-arm"):
            pytest.skip("needs qemu-system-arm")
        spec = importlib.util.spec_from_file_location("board", samples / "cortex_m/run.py")
        self.board, self.core = importlib.util.module_from_spec(spec), core
        spec.loader.exec_module(self.board)

    def run(self, model, inputs, like):
        with tempfile.NamedTemporaryFile() as file:
            file.write(bytes(model))
            file.flush()
            try:  # with an arena that is given, it does not search for the least
                run = self.board.run(self.core, file.name, [inputs], 1 << 24, seconds=_SECONDS)
            except (RuntimeError, ValueError) as error:
                return Run(None, log=str(error))
        return Run([value.ravel() for value in run.outputs[0]])

    def takes(self, model):
        return True

    def close(self):
        pass


class Trial(NamedTuple):
    """How a model does on a device, beside LiteRT's builtin kernels."""

    error: float  # as a share of an output's peak; infinite if it does not run
    left_on_cpu: int
    log: str


def stored_inputs(model, seed=0):
    """Noise at the sizes in the file, which are the ones that these devices run."""
    random, inputs = np.random.default_rng(seed), []
    for details in oracle.interpreter(model).get_input_details():
        shape, dtype = details["shape"], np.dtype(details["dtype"])
        if dtype.kind == "f":
            inputs.append(np.asarray(random.normal(size=shape), dtype))
        else:  # wider integers are likely indexes
            low, high = (-40, 41) if dtype.itemsize < 4 and dtype.kind != "b" else (0, 2)
            zero = details["quantization"][1] or (128 if dtype.kind == "u" else 0)
            values = random.integers(low, high, shape) + zero * (dtype.itemsize < 4)
            inputs.append(np.asarray(values.clip(*_limits(dtype)), dtype))
    return inputs


def _limits(dtype):
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def trial(device, model, inputs, expected=None):
    expected = oracle.run(model, inputs) if expected is None else expected
    run = device.run(model, inputs, expected)
    if run.outputs is None:
        return Trial(np.inf, 0, run.log)
    errors = [_error(theirs, ours) for theirs, ours in zip(run.outputs, expected, strict=False)]
    return Trial(max(errors), run.left_on_cpu, run.log)


def _error(found, expected):
    if found.size != expected.size:
        return 1e9
    found, wanted = found.astype(float), expected.ravel().astype(float)
    is_number = np.abs(wanted) < 1e30
    errors = np.nan_to_num(np.abs(found - wanted)[is_number], nan=1e30, posinf=1e30)
    peak = np.abs(wanted[is_number]).max(initial=1e-3)
    if expected.dtype.kind in "iu" and expected.dtype.itemsize < 4:
        peak = 2.0 ** (8 * expected.dtype.itemsize)
    return float(errors.max(initial=0) / peak)
