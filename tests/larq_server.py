"""Runs models on Larq's interpreter, in the environment that has it. Arrays travel as lists."""

import os
import pickle
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np


def predict(wrapper, model, kernels, inputs):
    loaded = wrapper.LiteInterpreter(model, 1, kernels == "reference", kernels == "indirect", False)
    arrays = [np.array(*pair) for pair in zip(inputs, loaded.input_types, strict=True)]
    return [(output.tolist(), output.dtype.name) for output in loaded.predict(arrays)]


def serve():
    # The package itself would import TensorFlow.
    (folder,) = find_spec("larq_compute_engine").submodule_search_locations
    sys.path.append(f"{folder}/tflite/python")
    wrapper = import_module("interpreter_wrapper_lite")
    with os.fdopen(os.dup(1), "wb", buffering=0) as answers:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            request = pickle.load(sys.stdin.buffer)
            if not os.fork():  # the interpreter refuses a model by ending its process
                answers.write(pickle.dumps(predict(wrapper, *request)))
                os._exit(0)
            if os.wait()[1]:
                answers.write(pickle.dumps(None))


if __name__ == "__main__":
    serve()
