"""Ops, bytes and latency before and after, on a folder of models.

    scripts/measure gain FOLDER

The folder's MANIFEST.tsv gives, as `peer_ops` for each `file`, what litert-converter leaves.
"""

import csv
import multiprocessing
import sys
import time
from pathlib import Path
from statistics import geometric_mean, mean

sys.path.insert(0, str(Path(__file__).parents[2]))

import tflite_post
from tests import oracle
from tflite_post.analysis.compiled import frozen_reason
from tflite_post.format import read

SECONDS, FEWEST_RUNS, PATIENCE = 0.5, 9, 60


def time_ratio(original, result):
    """Of the best runs, which alternate, with LiteRT's default kernels on one thread."""
    inputs = oracle.random_inputs(original)
    interpreters = [oracle.interpreter(model, xnnpack=True) for model in (original, result)]
    for interpreter in interpreters:
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.resize_tensor_input(detail["index"], value.shape)
        interpreter.allocate_tensors()
    times, end = ([], []), time.perf_counter() + SECONDS
    while len(times[0]) < FEWEST_RUNS or time.perf_counter() < end:
        for interpreter, taken in zip(interpreters, times, strict=True):
            for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
                interpreter.set_tensor(detail["index"], value)
            start = time.perf_counter()
            interpreter.invoke()
            taken.append(time.perf_counter() - start)
    return min(times[1]) / min(times[0])


def latency(original, result):
    """None for a model that does not run on noise."""
    with multiprocessing.Pool(1) as pool:
        try:
            return pool.apply_async(time_ratio, (original, result)).get(PATIENCE)
        except (RuntimeError, ValueError, multiprocessing.TimeoutError):
            return None


def main():
    folder = Path(sys.argv[1])
    with open(folder / "MANIFEST.tsv") as file:
        peer_ops = {row["file"]: row["peer_ops"] for row in csv.DictReader(file, delimiter="\t")}
    removed = {"peer": [], "portable": [], "litert": []}
    latencies, sizes = {}, []
    print(f"{'':40} {'ops':>6}", *(f"{who:>8}" for who in removed), "   bytes     time")
    for name, peer in peer_ops.items():
        original = (folder / name).read_bytes()
        if frozen_reason(read(original)):
            continue
        portable, litert = (
            tflite_post.optimize(original, target=target, validate=False)
            for target in ("portable", "litert")
        )
        ops = litert.report.before.ops.total()
        left = [int(peer or ops), *(r.report.after.ops.total() for r in (portable, litert))]
        for shares, count in zip(removed.values(), left, strict=True):
            shares.append(1 - count / ops)
        sizes.append(len(bytes(litert)) / len(original))
        if ratio := litert.report.fired and latency(original, bytes(litert)):
            latencies[name] = ratio
        counts = (f"{count:8}" for count in left)
        print(
            f"{name[:40]:40} {ops:6}",
            *counts,
            f"{sizes[-1]:8.3f}",
            f"{ratio:8.3f}" if ratio else "",
        )

    print(f"\nMean share of ops removed, over {len(sizes)} models (none where the peer fails):")
    for who, shares in removed.items():
        print(f"{who:9} {mean(shares):.1%}")
    slowest = max(latencies, key=latencies.get)
    print(f"Bytes: {geometric_mean(sizes):.3f} in the geometric mean, {max(sizes):.3f} at worst.")
    print(
        f"Time, over {len(latencies)} rewritten models: {geometric_mean(latencies.values()):.3f} "
        f"in the geometric mean, {latencies[slowest]:.3f} at worst ({slowest})."
    )


if __name__ == "__main__":
    main()
