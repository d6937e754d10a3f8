"""Runs many stories or trials, on every core."""

import gc
import logging
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import structlog

from tests.simulation.promises import Breach


class Result(NamedTuple):
    failure: str
    """Empty if every promise held."""
    excused: int


def silence_logs():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))


def run_one(case):
    failure = ""
    try:
        case.run()
    except Breach as breach:
        failure = f"{case}: {breach}"
    except Exception:
        failure = f"{case}: {traceback.format_exc(limit=-3)}"
    return Result(failure, sum(world.promises.excused for world in case.worlds))


def workers(jobs=None):
    # Spawned, since a test run has threads by now.
    return ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _prepare)


def run_all(pool, cases):
    return pool.map(_run_and_forget, cases, chunksize=5)


def _prepare():
    os.nice(10)  # Real processes in other tests have deadlines, and virtual time has none.
    silence_logs()
    gc.freeze()
    gc.disable()


def _run_and_forget(case):
    result = run_one(case)
    case.worlds.clear()
    gc.collect()
    gc.freeze()  # What is left, such as modules that were imported late, need not be scanned again.
    return result
