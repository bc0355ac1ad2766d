"""Whether results load on real old releases, and compute there what LiteRT computes.

scripts/measure old_releases [FOLDER...] --release 2.1=PYTHON... [--random COUNT]

Each PYTHON has that release of `tflite-runtime` or `tensorflow`. Every model is optimized for each
release with `--runtime`, with and without `--lossy`, and each result that is accepted must be right
there. Its result for the default target must be right wherever the original is.

Releases round integers differently, and a deep model can magnify that. So a quantized model whose
outputs differ is run again op by op, on LiteRT's own tensors, and counted apart if each is right.
"""

import argparse
import pickle
import subprocess
import sys
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

import tflite_post
from tests.random_graphs import random_case
from tflite_post.format import read, write
from tflite_post.ops.effects import is_pure
from tflite_post.runtime.pieces import excerpt

# This runs on Python 3.7 too. A fork serves the jobs, until a kernel aborts or it is sent None.
SERVER = """
import os, pickle, signal, sys
import numpy as np

for name in ("ai_edge_litert.interpreter", "tflite_runtime.interpreter",
             "tensorflow.lite.python.interpreter"):
    try:
        lite = __import__(name, fromlist=["Interpreter"])
        break
    except ImportError:
        pass

def run(model, inputs, delegated):
    options = {}
    if not delegated and hasattr(lite, "OpResolverType"):
        plain = lite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        options["experimental_op_resolver_type"] = plain
    loaded = lite.Interpreter(model_content=model, **options)
    values = [np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in inputs]
    ports = list(zip(loaded.get_input_details(), values))
    for port, value in ports:
        if tuple(port["shape"]) != value.shape:
            loaded.resize_tensor_input(port["index"], np.int32(value.shape))
    loaded.allocate_tensors()
    for port, value in ports:
        loaded.set_tensor(port["index"], value)
    loaded.invoke()
    outputs = [np.asarray(loaded.get_tensor(port["index"])) for port in loaded.get_output_details()]
    return [(value.dtype.str, value.shape, value.tobytes()) for value in outputs]

def send(answer):
    pickle.dump(answer, answers)
    answers.flush()

def serve():
    while sys.stdin.buffer.peek(1):
        job = pickle.load(sys.stdin.buffer)
        if job is None:
            send(None)
            os._exit(0)
        signal.alarm(int(sys.argv[1]))
        try:
            send(run(*job))
        except Exception as error:
            send(" ".join(str(error).split())[:200])
        signal.alarm(0)
    os._exit(99)

answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
send(hasattr(lite, "OpResolverType"))
while True:
    if not os.fork():
        serve()
    status = os.wait()[1]
    if status >> 8 == 99:
        break
    if status:
        send("it ends with signal %d, status %d" % (status & 127, status >> 8))
"""
FLOAT_ERROR = 1e-3
ROUNDED_ERROR = 0.1
"""Shares of an output's largest value, in a float model and in a quantized one."""
LACKS_KERNEL = ("custom op", "Flex", "Select TensorFlow op")


class Release:
    """An interpreter in a process of its own."""

    def __init__(self, python, seconds=120):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([python, "-c", SERVER, str(seconds)], cwd="/", **pipes)
        has_delegate = pickle.load(self.process.stdout)
        self.kernel_sets = (False, True) if has_delegate else (False,)

    def ask(self, job):
        pickle.dump(job, self.process.stdin, protocol=4)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def restart(self):
        self.ask(None)

    def run(self, model, inputs, delegated=False):
        """The outputs, or else what went wrong."""
        packed = [(value.dtype.str, value.shape, value.tobytes()) for value in inputs]
        answer = self.ask((model, packed, delegated))
        if isinstance(answer, str):
            return answer
        return [np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in answer]


def noise(model, dynamic_size=None):
    random, inputs = np.random.default_rng(0), []
    for tensor in read(model).graphs[0].inputs:
        dtype, shape = tensor.dtype.numpy, tensor.stored_shape
        if dynamic_size and tensor.shape:
            shape = [*shape[:1], *(dynamic_size if n == -1 else n for n in tensor.shape[1:])]
        if dtype.kind == "f":
            inputs.append(np.asarray(random.standard_normal(shape), dtype))
        else:  # wide integers may be indexes
            low, high = tensor.dtype.limits if tensor.dtype.bits < 32 else (0, 1)
            inputs.append(np.asarray(random.integers(low, high + 1, shape), dtype))
    return inputs


def difference(expected, found, rounds):
    """How `found` differs by more than the rounding of another kernel, if it does."""
    if isinstance(found, str):
        return found
    for at, (a, b) in enumerate(zip(expected, found, strict=True)):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"output {at} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
        size = np.abs(a[np.isfinite(a)].astype(complex)).max(initial=0)
        allowed = (ROUNDED_ERROR if rounds else FLOAT_ERROR) * max(size, 1e-2)
        if rounds and a.dtype.kind in "iu":
            allowed = max(allowed, 2)
        # Where noise lies outside an op's domain, XNNPACK's clamps make a number of the NaN.
        if (wrong := ~np.isclose(b, a, 0, allowed) & ~np.isnan(a)).any():
            return f"output {at} differs in {wrong.sum()} of {a.size} values"
    return None


def fault(litert, release, model):
    """What a release gets wrong of a model, on its builtin kernels or its default delegate."""
    if first_fault(litert, release, model) is None:
        return None
    release.restart()  # a kernel may have written anywhere, for an earlier model or for this one
    cause = first_fault(litert, release, model)
    release.restart()
    return cause


def first_fault(litert, release, model):
    inputs, expected = litert(model)
    rounds = is_quantized(model)
    for delegated in release.kernel_sets:
        found = release.run(model, inputs, delegated)
        differences = (difference(outputs, found, rounds) for outputs in expected)
        if all(causes := [*differences]):
            return f"{'by default' if delegated else 'on the builtin kernels'}, {causes[0]}"
    return None


def is_quantized(model):
    return any(tensor.is_quantized for op in read(model).ops() for tensor in op.operands)


def is_right_op_by_op(litert, release, model, inputs):
    opened = read(model)
    graph = opened.graphs[0]
    graph.set_outputs([t for op in graph.ops for t in op.outputs if t.dtype.is_plain])
    opened.signatures.clear()
    if isinstance(results := litert.run(bytes(write(opened)), inputs), str):
        return False
    values = dict(zip([*graph.inputs, *graph.outputs], [*inputs, *results], strict=True))
    for op in graph.ops:
        if op.is_custom or not is_pure(op) or not values.keys() & op.operands:
            continue
        piece, file = excerpt([op])
        file, feeds = bytes(file), [values[tensor] for tensor in piece.inputs]
        answers = feeds, [[values[tensor] for tensor in op.outputs]]
        if fault({file: answers}.get, release, file):
            return False
    return True


def reference(litert, model):
    """Inputs, and the outputs of each of LiteRT's kernel sets that runs the model."""
    for dynamic_size in (6, None):  # the stored size of 1 may be smaller than a window
        try:
            inputs = noise(model, dynamic_size)
        except (TypeError, ValueError):  # strings
            return [], []
        runs = (litert.run(model, inputs, delegated) for delegated in litert.kernel_sets)
        expected = [outputs for outputs in runs if not isinstance(outputs, str)]
        if expected and all(value.size for outputs in expected for value in outputs):
            break
    return inputs, expected


def optimized(model, **options):
    try:
        return bytes(tflite_post.optimize(model, no_validate=True, **options))
    except tflite_post.RequestError:
        return None


def outcomes(model, options, litert, releases):
    """For each release and request, how it went, with the cause of a failure."""
    answers = cache(partial(reference, litert))
    if not answers(model)[1]:
        yield "LiteRT", "originals", "do not run on noise", None
        return
    judge = cache(partial(fault, answers))

    def verdict(release, result):
        if not answers(result)[1]:
            return "failed", "LiteRT does not run it"
        if not (cause := judge(release, result)):
            return "right", None
        if any(words in cause for words in LACKS_KERNEL):
            return "need custom ops", None
        may_be_rounding = "differs in" in cause and is_quantized(result)
        if may_be_rounding and is_right_op_by_op(litert, release, result, answers(result)[0]):
            return "right op by op", None
        return "failed", cause

    default = optimized(model, **options)
    for name, release in releases.items():
        runs = not judge(release, model)
        if runs and default:
            yield name, "default target", *verdict(release, default)
        for lossy in (False, True):
            request = "--runtime" + " --lossy" * lossy
            if result := optimized(model, **options | {"runtime": name, "lossy": lossy}):
                yield name, request, *verdict(release, result)
            else:
                yield name, request, "refused though right on noise" if runs else "refused", None


def cases(arguments):
    for folder in arguments.folders:
        for path in sorted(folder.rglob("*.tflite")):
            yield "files", str(path), path.read_bytes(), {}
    for seed in range(arguments.first, arguments.first + arguments.random):
        model, options = random_case(seed)
        yield "random graphs", f"seed {seed}", model, options | {"target": "portable"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--release", action="append", required=True, metavar="X.Y=PYTHON")
    parser.add_argument("--random", type=int, default=0, metavar="COUNT")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    arguments = parser.parse_args()

    pairs = (text.split("=", 1) for text in arguments.release)
    releases = {name: Release(python) for name, python in pairs}
    litert, counts = Release(sys.executable, seconds=10), {}  # some loops never end on noise
    for group, label, model, options in cases(arguments):
        for name, request, outcome, cause in outcomes(model, options, litert, releases):
            counts.setdefault((group, name, request), Counter())[outcome] += 1
            if cause:
                print(f"{label}, {name}, {request}: {cause}", flush=True)
    for row, count in sorted(counts.items()):
        print(f"{', '.join(row)}: {'; '.join(f'{n:,} {what}' for what, n in count.most_common())}")
    return any(count["failed"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
