"""Each model on LiteRT's GPU accelerator, before and after: ops left on the CPU, and the error.

scripts/measure gpu_models FOLDER...
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import tflite_post
from tests.devices import Accelerator, stored_inputs, trial
from tests.rewrite.promises import run_if_possible
from tflite_post.format import read

RIGHT, WRONG = 1e-3, 1e-2  # of an output's peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--target", action="append")
    arguments = parser.parse_args()
    targets = arguments.target or ["portable", "litert"]

    gpu, right, worse = Accelerator(), 0, 0
    for path in sorted(path for folder in arguments.folders for path in folder.glob("*.tflite")):
        original = path.read_bytes()
        if any(op.kind == "WHILE" for op in read(original).ops()):
            continue  # on noise it may never return, and no GPU takes it
        try:
            inputs = stored_inputs(original)
        except (RuntimeError, ValueError):
            continue
        if not (expected := run_if_possible(original, inputs, True)):
            continue
        trials = {original: (before := trial(gpu, original, inputs, expected))}
        cells = [before]
        for target in targets:
            result = bytes(tflite_post.optimize(original, target=target, validate=False))
            trials[result] = trials.get(result) or trial(gpu, result, inputs, expected)
            cells.append(trials[result])
        is_worse = any(
            (before.error <= RIGHT and after.error > WRONG)
            or (before.error < float("inf") and after.error == float("inf"))
            or (before.error < float("inf") and after.left_on_cpu > before.left_on_cpu)
            for after in cells
        )
        right, worse = right + (before.error <= RIGHT), worse + is_worse
        row = "".join(f"{cell.left_on_cpu:7} {cell.error:7.1g}" for cell in cells)
        print(f"{path.stem[:40]:40}{row}{'  worse' * is_worse}", flush=True)
    print(f"{right} models are right on the GPU, and {worse} got worse.")
    return bool(worse)


if __name__ == "__main__":
    sys.exit(main())
