"""What the benchmarks share: their data, isolated measurements and tables of ratios."""

import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from tokexp.pipeline import memory


def data_folder():
    folder = os.environ.get("TOKEXP_TEST_DATA")
    if not folder:
        print("Skipped: set TOKEXP_TEST_DATA to the folder of benchmark data and baselines.")
        sys.exit(0)
    return Path(folder).resolve()


def in_fresh_process(function, *args):
    """For memory figures and thread settings. `function` must be importable, so defined at a module's top level."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure(work):
    """(result, seconds, MB that the work added to the peak) of one call."""
    memory.reset_peak()
    before = psutil.Process().memory_info().rss / 2**20
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start, memory.peak_rss_mb() - before


def median_seconds(work, repeats=5):
    return statistics.median(measure(work)[1] for _ in range(repeats))


def print_table(title, header, rows):
    cells = [header, ["---"] * len(header), *([f"{v:.3g}" if isinstance(v, float) else v for v in row] for row in rows)]
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def print_target(name, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    goal = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{'met   ' if met else 'MISSED'} {name}: {value:.3g} ({goal})", flush=True)
