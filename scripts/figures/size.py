"""How much smaller the int8 models of a folder get.

scripts/measure size FOLDER
"""

import sys
from pathlib import Path
from statistics import median

import tflite_post
from tflite_post.format import read
from tflite_post.ir import DType


def overhead(content):
    """The bytes that are not weights."""
    weights = {t.data for graph in read(content).graphs for t in graph.tensors() if t.data}
    return len(content) - sum(map(len, weights))


def is_int8(content):
    layers = [op for op in read(content).ops() if op.kind in ("CONV_2D", "FULLY_CONNECTED")]
    return any(op.out.dtype is DType.INT8 for op in layers)


files, overheads = [], []
for path in sorted(Path(sys.argv[1]).glob("*.tflite")):
    if is_int8(original := path.read_bytes()):
        plain, stripped = (
            bytes(tflite_post.optimize(original, strip_names=strip, no_validate=True))
            for strip in (False, True)
        )
        files.append(len(plain) / len(original))
        overheads.append(overhead(stripped) / overhead(original))
        print(f"{path.stem[:40]:40} {files[-1]:.3f} {overheads[-1]:.3f}")
print(f"Median over {len(files)} models: the file is {median(files):.3f} of the original;")
print(f"with --strip-names, what is not weights is {median(overheads):.3f} of what it was.")
