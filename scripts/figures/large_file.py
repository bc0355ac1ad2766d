"""A model of 2.5 GB, with its weights behind the flatbuffer, beside a copy of the file.

scripts/measure large_file

Needs Linux, and 8 GB in the temporary folder.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.nets import Net
from tflite_post.format import load, read, write
from tflite_post.ir import Tensor

LAYERS, WIDTH, ROUNDS = 38, 4096, 3
SIZE = LAYERS * WIDTH * WIDTH * 4


def build(path):
    """Each layer has weights of its own, and a shift and a RELU to take in."""
    net = Net(shape=(1, WIDTH))
    x, weights = net.x, net.normal(WIDTH, WIDTH) / np.float32(np.sqrt(WIDTH))
    for layer in range(LAYERS):
        own = Tensor.constant(np.roll(weights, layer, 0))
        x = net.relu(net.add(net.fully_connected(x, own, net.normal(WIDTH)), net.normal(WIDTH)))
    model = net.model(x)
    model.weights_outside = True
    write(model).save(path)


def cost(*command):
    """Seconds, and the most MB that the process held beyond mapped files, sampled every 10 ms."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):  # it has just ended
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", status)[1]))
            time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - start, peak * 1024 / 1e6


def count_ops(path):
    return len(list(read(load(str(path))).ops()))


def main():
    if shutil.disk_usage(tempfile.gettempdir()).free < 3.1 * SIZE:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        original, result = Path(folder, "in.tflite"), Path(folder, "out.tflite")
        build(original)
        optimize = [sys.executable, "-m", "tflite_post", "optimize", original, "-o", result]
        copies, rewrites = [], []
        for _ in range(ROUNDS):
            copies.append(cost("cp", "--reflink=never", original, result)[0])
            result.unlink()
            rewrites.append(cost(*optimize, "--no-validate"))
            left = count_ops(result)
            result.unlink()
        times, peaks = zip(*rewrites, strict=True)
        print(f"{original.stat().st_size:,} bytes, {count_ops(original)} ops to {left}.")
        for name, seconds in (("cp", copies), ("optimize --no-validate", times)):
            print(f"{name}: {', '.join(f'{each:.2f}' for each in seconds)} s")
        print(f"Best against best, that is {min(times) / min(copies):.2f} times the copy.")
        print(f"Memory beyond the mapped file: {max(peaks):.0f} MB.", flush=True)
        print(f"With validation it passes in {cost(*optimize)[0]:.1f} s.")


if __name__ == "__main__":
    main()
