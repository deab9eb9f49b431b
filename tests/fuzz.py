"""Feed Tapwood damaged BAMs, indexes and models. Each must give a `TapwoodError` or a valid answer.

Kernels are compiled with bounds checks, in a cache of their own, since a read out of bounds seldom crashes. A case
depends only on the seed, its target and its number. A crash or a hang ends the run, and leaves its files in the folder.
"""

import argparse
import faulthandler
import logging
import os
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

CASE_SECONDS, CASE_BYTES = 30, 512 << 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="by default, all")
    parser.add_argument("--cases", type=int, default=100_000, help="shared among the targets")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="for the cases and the compile cache")
    parser.add_argument("--no-bounds-checks", action="store_true", help="use the kernels that are already compiled")
    options = parser.parse_args()
    folder = options.folder or Path(tempfile.mkdtemp(prefix="tapwood-fuzz-"))
    if not options.no_bounds_checks:
        os.environ.update(NUMBA_BOUNDSCHECK="1", TAPWOOD_CACHE=str(folder / "cache"))
    from fuzzing.targets import TARGETS  # only now, since Numba reads its settings on import

    faulthandler.enable()
    warnings.filterwarnings("error", category=RuntimeWarning, module="tapwood")  # an overflow, say
    warnings.filterwarnings("ignore", module="numpy.lib")  # of an absurd shape, which it then refuses
    logging.disable()
    print(f"working in {folder}", flush=True)
    names, failures = options.targets or list(TARGETS), 0
    for name in names:
        (folder / name).mkdir(parents=True, exist_ok=True)
        target = TARGETS[name](folder / name)
        cases = round(options.cases * target.share / sum(TARGETS[each].share for each in names))
        began, outcomes = time.process_time(), run(name, target, options.seed, cases)
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
        print(f"{name}: {cases:,} cases in {time.process_time() - began:.0f} CPU seconds: {counts}", flush=True)
        failures += outcomes["FAILED"]
    return bool(failures)


def run(name, target, seed, cases):
    from tapwood.runtime.errors import TapwoodError

    outcomes, reported = Counter(), set()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + CASE_BYTES, limits[1]))
    for number in range(cases):
        target.mutate(random.Random(f"{seed} {name} {number}"))
        faulthandler.dump_traceback_later(CASE_SECONDS, exit=True)
        try:
            outcomes[target.check()] += 1
        except Exception as error:
            if isinstance(error, TapwoodError) and "\n" not in str(error):
                outcomes["refused"] += 1
                continue
            outcomes["FAILED"] += 1
            if (kind := (type(error), traceback.extract_tb(error.__traceback__)[-1][:2])) not in reported:
                reported.add(kind)
                print(f"{name} case {number}:\n{traceback.format_exc()}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    resource.setrlimit(resource.RLIMIT_AS, limits)
    return outcomes


if __name__ == "__main__":
    sys.exit(main())
