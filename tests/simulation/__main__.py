"""python -m tests.simulation [--runs N] [--first SEED] | --seed S | --sweeps"""

import argparse
import sys
import time

from tests.simulation import sweeps
from tests.simulation.runner import run_all, run_one, silence_logs, workers
from tests.simulation.story import Story


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.simulation", description="Haulout's seeded simulation."
    )
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--runs", type=positive, default=2000, help="how many seeds (default: %(default)s)")
    what.add_argument("--seed", type=int, help="replay one seed, and print its transcript")
    what.add_argument("--sweeps", action="store_true", help="every mishap at every write of the scenarios")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: %(default)s)")
    parser.add_argument("--jobs", type=positive, help="how many processes (default: one for each core)")
    options = parser.parse_args()
    silence_logs()

    if options.seed is not None:
        story = Story(options.seed)
        failure = run_one(story).failure
        print(story.worlds[-1].transcript())
        print(failure or "Every promise held.")
        return bool(failure)

    seeds = range(options.first, options.first + options.runs)
    began, runs, failures, excused = time.monotonic(), 0, 0, 0
    with workers(options.jobs) as pool:
        for result in run_all(pool, sweeps.everything() if options.sweeps else map(Story, seeds)):
            runs, excused = runs + 1, excused + result.excused
            if result.failure:
                failures += 1
                print(result.failure, flush=True)
    print(f"{runs} runs in {time.monotonic() - began:.0f} s: {failures} failed, {excused} races excused")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
