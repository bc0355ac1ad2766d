"""Times tflite_post beside litert-converter's optimizer, on a folder of models.

    scripts/measure speed FOLDER

Runs of the two alternate, and the best of each counts, so that noise hits both alike.
"""

import argparse
import compileall
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import tflite_post

# The whole of a script that optimizes with the peer; it also reports its time without imports.
PEER = """
import sys, time
from litert_converter.mlir._mlir_libs import model_utils_ext as native
from litert_converter.mlir.passmanager import PassManager
from litert_converter.tools import model_utils as tools

PIPELINE = "builtin.module(canonicalize,func.func(tfl-optimize),canonicalize,cse)"
start = time.perf_counter()
with open(sys.argv[1], "rb") as file, tools.get_ir_context() as ir:
    imported = native.flatbuffer_to_mlir(file.read(), ir)
    PassManager.parse(PIPELINE).run(getattr(imported, "operation", imported))
    tools.write_flatbuffer(imported, sys.argv[2])
print(time.perf_counter() - start)
"""
COLUMNS = ("peer", "unchecked", "checked", "floor", "peer API", "API unchecked", "API checked")


def process(*command, **environment):
    """Seconds that a command took, and what it printed; None if it failed."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return (time.perf_counter() - start, done.stdout) if done.returncode == 0 else (None, "")


def call(model, out, **options):
    start = time.perf_counter()
    tflite_post.optimize(model, **options).save(out)
    return time.perf_counter() - start


def one_round(model, out, peer_python):
    command = (Path(sys.executable).with_name("tflite-post"), "optimize", model, "-o", out)
    peer, printed = process(peer_python, "-c", PEER, model, out)
    return (
        peer,
        process(*command, "--no-validate")[0],
        process(*command)[0],
        process(sys.executable, "-c", "import numpy", OPENBLAS_NUM_THREADS="1")[0],
        peer and float(printed.split()[-1]),
        call(model, out, no_validate=True),
        call(model, out),
    )


def compile_bytecode(peer_python):
    for package in ("tflite_post", "numpy", "flatbuffers", "ai_edge_litert"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=2)
    site = "import compileall, site; compileall.compile_dir(site.getsitepackages()[0], quiet=2)"
    subprocess.run([peer_python, "-c", site], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-python", required=True, help="a Python that has litert-converter")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    compile_bytecode(arguments.peer_python)

    print(f"{'milliseconds':40}", *(f"{column:>13}" for column in COLUMNS))
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for model in sorted(arguments.folder.glob("*.tflite")):
            out = Path(folder, "out.tflite")
            rounds = [one_round(model, out, arguments.peer_python) for _ in range(arguments.rounds)]
            best = [min(filter(None, times), default=None) for times in zip(*rounds, strict=True)]
            print(
                f"{model.stem[:40]:40}",
                *(f"{t * 1e3:13.0f}" if t else f"{'fails':>13}" for t in best),
            )
            if all(best):
                results[model.stem] = dict(zip(COLUMNS, best, strict=True))

    print(f"\nTimes as fast as the peer, over the {len(results)} models that it does not fail on:")
    for column in ("unchecked", "checked", "floor", "API unchecked", "API checked"):
        peer = "peer API" if "API" in column else "peer"
        ratios = {name: times[peer] / times[column] for name, times in results.items()}
        worst = min(ratios, key=ratios.get)
        print(
            f"{column:14} {geometric_mean(ratios.values()):5.2f} in the geometric mean, "
            f"{ratios[worst]:5.2f} at worst ({worst})"
        )


if __name__ == "__main__":
    main()
