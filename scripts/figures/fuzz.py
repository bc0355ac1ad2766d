"""Damaged models through the API: each must give a result or a clear refusal.

scripts/measure fuzz COUNT [FIRST]
"""

import argparse
import faulthandler
import os
import resource
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves address space
sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.mutations import is_accepted, mutant

MAX_MEMORY, MAX_SECONDS = 1 << 30, 5


class HangError(BaseException):
    """No handler of the product's can take it for its own."""


def hang(*_):
    raise HangError(f"over {MAX_SECONDS} s of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    signal.signal(signal.SIGPROF, hang)

    outcomes, places = Counter(accepted=0, refused=0, failed=0), set()
    for seed in range(arguments.first, arguments.first + arguments.count):
        case = mutant(seed)
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        try:
            outcomes["accepted" if is_accepted(*case) else "refused"] += 1
        except (Exception, HangError) as error:
            outcomes["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            place = " ".join(f"{Path(frame.filename).stem}:{frame.lineno}" for frame in frames)
            if place not in places:
                places.add(place)
                print(f"seed {seed}: {place}: {error!r:.120}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if (done := outcomes.total()) % 5000 == 0 or done == arguments.count:
            counts = ", ".join(f"{count:,} {name}" for name, count in outcomes.items())
            print(f"{done:,} inputs: {counts}.", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB.")
    return bool(places)


if __name__ == "__main__":
    sys.exit(main())
