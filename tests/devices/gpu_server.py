"""Runs models on a GPU back end, in a process of its own: a driver may crash on one.

`python gpu_server.py accelerator` needs LiteRT and a Vulkan driver, and `classic` MediaPipe.
Each request is a pickled model with its inputs and outputs, as bytes since the two sides may
have different releases of numpy. Each reply is the ops left on the CPU and the outputs, or why
the model does not run.
"""

import importlib.util
import os
import pickle
import re
import sys
import tempfile

import numpy as np

_PIPELINE = """
input_stream: "matrix"
output_stream: "floats"
node {
  calculator: "TensorConverterCalculator"
  input_stream: "MATRIX:matrix"
  output_stream: "TENSORS:inputs"
}
node {
  calculator: "InferenceCalculator"
  input_stream: "TENSORS:inputs"
  output_stream: "TENSORS:outputs"
  options { [mediapipe.InferenceCalculatorOptions.ext] {
    model_path: "MODEL"
    delegate { gpu { allow_precision_loss: false } }
  } }
}
node {
  calculator: "TensorsToFloatsCalculator"
  input_stream: "TENSORS:outputs"
  output_stream: "FLOATS:floats"
}
"""


def accelerator(model, inputs, outputs, log):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

    hardware = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    options = Options(hardware, gpu_options=GpuOptions(enforce_f32=True))
    compiled = CompiledModel.from_buffer(model, options=options)
    taken, given = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    for buffer, value in zip(taken, inputs, strict=True):
        buffer.write(value)
    compiled.run_by_index(0, taken, given)
    found = [b.read(like.size, like.dtype.type) for b, like in zip(given, outputs, strict=True)]
    metrics = compiled.get_delegation_metrics()
    on_gpu = [a for a in metrics["accelerators"] if "GPU" in a["accelerator_name"]]
    return metrics["total_node_count"] - sum(a["delegated_node_count"] for a in on_gpu), found


def classic(model, inputs, outputs, log):
    """MediaPipe feeds one float input, and gives the first output."""
    os.environ["EGL_PLATFORM"] = "surfaceless"
    if "mediapipe" not in sys.modules:  # its `__init__` imports packages that are not needed here
        spec = importlib.util.find_spec("mediapipe")
        sys.modules["mediapipe"] = importlib.util.module_from_spec(spec)
    import mediapipe.python as mp

    found = []
    with tempfile.NamedTemporaryFile() as file:
        file.write(model)
        file.flush()
        graph = mp.CalculatorGraph(graph_config=_PIPELINE.replace("MODEL", file.name))
        graph.observe_output_stream(
            "floats", lambda _, packet: found.append(mp.packet_getter.get_float_list(packet))
        )
        graph.start_run()
        matrix = mp.packet_creator.create_matrix(inputs[0].reshape(1, -1))
        graph.add_packet_to_input_stream("matrix", matrix.at(0))
        graph.close()
    left = re.search(r"(\d+) operations will run on the CPU", log())
    return int(left[1]) if left else 0, [np.array(found[0], np.float32)]


def serve(run):
    replies = os.fdopen(os.dup(1), "wb")
    while sys.stdin.buffer.peek():
        model, *sides = pickle.load(sys.stdin.buffer)
        inputs, outputs = ([np.frombuffer(raw, dtype) for raw, dtype in side] for side in sides)
        with tempfile.NamedTemporaryFile("a+", errors="replace") as log:
            os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)

            def said():
                log.seek(0)
                return log.read()

            try:
                left, found = run(model, inputs, outputs, said)
                reply = left, [value.tobytes() for value in found], said()
            except Exception as error:
                reply = None, None, f"{said()}\n{error}"
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve({"accelerator": accelerator, "classic": classic}[sys.argv[1]])
