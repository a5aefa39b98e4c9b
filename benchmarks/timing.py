"""Timing of calls, in this process or in a subprocess."""

import signal
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd
from threadpoolctl import threadpool_limits

from geoclust.compute import get_thread_count, limit_threads

N_CORES = get_thread_count()


def call_with_timer(call, *arguments):
    """Return the result of `call`, and the elapsed seconds."""
    start_time = time.perf_counter()
    return call(*arguments), time.perf_counter() - start_time


def measure_seconds(call, max_repeats=3):
    """Return the minimum time of up to `max_repeats` calls.

    A slow call is repeated less. The first call is exempt from the 4 s budget, as it may compile.
    """
    times = []
    while len(times) < max_repeats and sum(times[1:]) < 4 and not (times and times[0] > 8):
        times.append(call_with_timer(call)[1])
    return min(times)


def measure_interleaved(calls, n_rounds):
    """Return each call's minimum time. Interleaving exposes all calls to the same system load."""
    round_times = [[call_with_timer(call)[1] for call in calls] for _ in range(n_rounds)]
    return [min(times) for times in zip(*round_times, strict=True)]


def limit_to_one_thread(call):
    """Return a wrapper that runs `call` with geoclust, BLAS and OpenMP on one thread."""

    def call_on_one_thread():
        with limit_threads(1), threadpool_limits(1):
            return call()

    return call_on_one_thread


def run_in_subprocess(function, *arguments, attempts=4):
    """Return the result of `function` from a new process, as pygeoda can corrupt its process.

    Each of the `attempts` has a timeout of 180 s.
    """
    try:
        with ProcessPoolExecutor(1, get_context("spawn"), signal.alarm, (180,)) as pool:
            return pool.submit(function, *arguments).result()
    except BrokenProcessPool:
        if attempts == 1:
            raise
        return run_in_subprocess(function, *arguments, attempts=attempts - 1)


class PythonCommand:
    """A callable that runs Python with `arguments`, and records the peak memory over its runs."""

    def __init__(self, *arguments):
        self.command = [sys.executable, *map(str, arguments)]
        self.peak_megabytes = 0

    def __call__(self):
        # A child inherits its parent's peak RSS, so a small wrapper process starts the command.
        process = subprocess.run(
            [sys.executable, "-c", PEAK_MEMORY_WRAPPER, *self.command],
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise RuntimeError(f"{self.command} failed:\n{process.stderr}")
        self.peak_megabytes = max(self.peak_megabytes, int(process.stdout.split()[-1]) / 1024)


PEAK_MEMORY_WRAPPER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def build_cli_command(*arguments):
    return PythonCommand("-m", "geoclust", *arguments, "--overwrite")


def build_table(rows, index="case"):
    """Return a DataFrame from `rows`, a dict of dicts by row and column. A missing cell is "-"."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = [[row.get(column, "-") for column in columns] for row in rows.values()]
    return pd.DataFrame(cells, pd.Index(rows, name=index), columns, object)
