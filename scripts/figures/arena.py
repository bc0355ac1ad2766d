"""What --min-arena gains and costs on eight public models, measured on TFLite Micro.

scripts/measure arena FOLDER
"""

import sys
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter, process_time

import numpy as np
from tflite_micro.python.tflite_micro import runtime

sys.path.insert(0, str(Path(__file__).parents[2]))

import tflite_post
from tests import oracle
from tflite_post.format import read, write
from tflite_post.ir import Quant

MODELS = (
    "tf2_mobilenet_v2",
    "mobilenet_v2_quantized",
    "ssd_slim",
    "pose_detection_128x128",
    "dbface",
    "mcunetv2_large",
    "hps_model",
    "person_detect",
)
COLUMNS = (
    "Model",
    "Arena",
    "`--min-arena`",
    "with `--target micro`",
    "Extra arithmetic",
    "Time",
    "Flash",
    "Planning",
)


def for_litert(model):
    """It refuses `person_detect`, whose biases name an axis that they do not have."""
    model = read(bytes(model))
    for tensor in model.graphs[0].tensors():
        if len(tensor.stored_shape) == 1 and tensor.quant and tensor.quant.per_channel:
            tensor.quant = Quant.of(tensor.quant.scales)
    return write(model)


def on_micro(model, inputs):
    """The outputs, and the least processor time of a few runs."""
    loaded = runtime.Interpreter.from_bytes(bytes(model), arena_size=1 << 27)
    times = []
    while len(times) < 3 or sum(times) < 0.3:
        for position, value in enumerate(inputs):
            loaded.set_input(value, position)
        start = process_time()
        loaded.invoke()
        times.append(process_time() - start)
    count = len(read(bytes(model)).graphs[0].outputs)
    return [np.array(loaded.get_output(position)) for position in range(count)], min(times)


def optimized(model, **options):
    """The result, and the seconds that it took."""
    start = perf_counter()
    result = tflite_post.optimize(model, strip_io=True, no_validate=True, **options)
    return result, perf_counter() - start


def compared(path):
    """The two gains in arena, and the cells of a row."""
    plain, _ = optimized(path)
    inputs = oracle.random_inputs(for_litert(plain), dynamic_size=1)
    micro_outputs, micro_time = on_micro(plain, inputs)
    litert_outputs = oracle.run(for_litert(plain), inputs)
    gains, arenas, costs = [], [], []
    for target in ("portable", "micro"):
        result, seconds = optimized(bytes(plain), min_arena=True, target=target)
        outputs, time = on_micro(result, inputs)
        np.testing.assert_equal(outputs, micro_outputs)
        np.testing.assert_equal(oracle.run(for_litert(result), inputs), litert_outputs)
        arena = result.report.arena
        gains.append(arena.before / arena.after)
        arenas.append(f"{arena.after:,} ({gains[-1]:.1f}x)")
        costs.append(
            (
                f"{arena.macs_after / arena.macs_before - 1:.0%}",
                f"{time / micro_time:.2f}x",
                f"{len(bytes(result)) / len(bytes(plain)) - 1:+.1%}",
                f"{seconds:.1f} s",
            )
        )
    return gains, [f"{arena.before:,}", *arenas, *map(" / ".join, zip(*costs, strict=True))]


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


print_row(COLUMNS)
print_row(["---", *["---:"] * (len(COLUMNS) - 1)])
all_gains = []
for name in MODELS:
    gains, cells = compared(min(Path(sys.argv[1]).glob(f"{name}*.tflite")))
    all_gains.append(gains)
    print_row([f"`{name}`", *cells])
portable, micro = map(geometric_mean, zip(*all_gains, strict=True))
print(f"\nGeometric means: {portable:.2f}x, and {micro:.2f}x with `--target micro`.")
print("Each pair of costs is without and with that target.")
print("All outputs are bit-identical, on TFLite Micro and on LiteRT's builtin kernels.")
