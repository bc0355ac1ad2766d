"""How the time and memory of the whole command grow with the number of ops.

scripts/measure scaling [--validate] [SHAPE...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

SIZES = (5_000, 50_000)


def layer(net, x):
    """Five ops, of which the rules leave one."""
    x = net.transpose(net.transpose(x, [1, 0]), [1, 0])
    return net.relu(net.add(net.fc(x, 4), net.normal(4)))


def chain(net, layers):
    x = net.x
    for _ in range(layers):
        x = layer(net, x)
    return x


def readers(net, layers):
    """Every layer reads one tensor, and one op reads them all."""
    return net.add_n(*(layer(net, net.x) for _ in range(layers)))


def twins(net, layers):
    """The same with equal ops, which all merge."""
    return net.add_n(*(net.relu(net.x) for _ in range(5 * layers)))


def outputs(net, layers):
    """Every layer reads one tensor, and gives an output."""
    return [layer(net, net.x) for _ in range(layers)]


SHAPES = {shape.__name__: shape for shape in (chain, readers, twins, outputs)}


def build(path, shape, ops):
    from tests.nets import Net

    net = Net(shape=(2, 4))
    ends = SHAPES[shape](net, ops // 5)
    path.write_bytes(net.bytes(*ends if isinstance(ends, list) else [ends]))


def count_ops(path):
    from tflite_post.format import read

    return len(list(read(path.read_bytes()).ops()))


def cost(*arguments):
    """CPU seconds, with those of its children, and the peak MiB of its largest process."""
    command = [sys.executable, "-m", "tflite_post", "optimize", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    flags = [] if arguments.validate else ["--no-validate"]

    # Models are built elsewhere, since a child's peak memory starts at that of its parent.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        original, result = Path(folder, "in.tflite"), Path(folder, "out.tflite")
        for shape in arguments.shapes:
            costs = []
            for ops in SIZES:
                pool.submit(build, original, shape, ops).result()
                seconds, memory = cost(original, "-o", result, *flags)
                costs.append((seconds, memory))
                left = pool.submit(count_ops, result).result()
                print(f"{shape:8}{ops:7,} ops to {left:6,}: {seconds:6.2f} s {memory:5.0f} MiB")
            time, memory = (large / small for small, large in zip(*costs, strict=True))
            print(f"Ten times the ops take {time:.1f} times the time, {memory:.1f} the memory.")


if __name__ == "__main__":
    main()
