"""The property test on many more graphs: each failure, and how often each rule fired.

scripts/measure random_graphs COUNT [FIRST]
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.random_graphs import random_case
from tests.rewrite.promises import check
from tflite_post.rules import RULES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int)
parser.add_argument("first", type=int, nargs="?", default=0)
arguments = parser.parse_args()

fired, outcomes = Counter(), Counter()
for seed in range(arguments.first, arguments.first + arguments.count):
    try:
        report = check(*random_case(seed))
    except Exception as error:
        print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())}", flush=True)
        outcomes["failed"] += 1
        continue
    outcomes["passed" if report is not None else "refused"] += 1
    for name, _, count in report.fired if report is not None else ():
        fired[name] += count

for rule in RULES:
    print(f"{fired[rule.name]:7,}  {rule.name}")
print(
    f"{arguments.count:,} graphs: {outcomes['passed']:,} passed, {outcomes['failed']:,} failed, "
    f"and LiteRT does not run {outcomes['refused']:,}."
)
sys.exit(bool(outcomes["failed"]))
