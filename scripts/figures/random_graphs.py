"""The property test on many more graphs: each failure, and how often each rule fired.

scripts/measure random_graphs COUNT [FIRST]
"""

import argparse
import sys
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.random_graphs import random_case
from tests.rewrite.promises import check, plain_runs
from tflite_post.passes.simplify import RULES


def runs(model):
    return bool(plain_runs(model))


def rules_fired(model, options):
    """The count of each, or else the cause of the failure."""
    try:
        report = check(model, options)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return [(name, count) for name, _, count in report.fired]


class Worker:
    """A process of its own, since a kernel aborts on some scales."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1)

    def call(self, function, *arguments, on_abort):
        try:
            return self.pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            return on_abort


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    arguments = parser.parse_args()

    worker, fired, failed, refused = Worker(), Counter(), 0, 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        model, options = random_case(seed)
        if not worker.call(runs, model, on_abort=False):
            refused += 1
            continue
        outcome = worker.call(rules_fired, model, options, on_abort="the interpreter aborted")
        if isinstance(outcome, str):
            print(f"seed {seed}: {outcome}", flush=True)
            failed += 1
        else:
            for name, count in outcome:
                fired[name] += count
    worker.pool.shutdown()

    for rule in RULES:
        print(f"{fired[rule.name]:7,}  {rule.name}")
    print(
        f"{arguments.count:,} graphs: {arguments.count - failed - refused:,} passed, "
        f"{failed:,} failed, and LiteRT does not run {refused:,}."
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
