"""Random graphs on a device: each result that is worse there than its original.

scripts/measure devices DEVICE COUNT [FIRST] --samples FOLDER
"""

import argparse
import sys
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from random_graphs import Worker

from tests.devices.judges import JUDGES
from tests.random_graphs import random_case


@cache
def judge(name, samples):
    return JUDGES[name](samples)


def outcome(name, samples, seed):
    """Whether there was something to judge, or else the cause of the failure."""
    try:
        return judge(name, samples)(*random_case(seed), seed)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=JUDGES)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--samples", type=Path, help="the folder that has cortex_m/")
    arguments = parser.parse_args()

    worker, judged, failed = Worker(), 0, 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        found = worker.call(outcome, arguments.device, arguments.samples, seed, on_abort=False)
        if isinstance(found, str):
            print(f"seed {seed}: {found}", flush=True)
        failed += isinstance(found, str)
        judged += found is True
    worker.pool.shutdown()
    print(f"{arguments.count:,} graphs: {judged:,} are right there, and {failed:,} got worse.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
