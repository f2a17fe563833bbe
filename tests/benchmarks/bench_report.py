"""What a sweep pays for its report and for offline wandb runs."""

import itertools
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.command import run_here
from support.report import variant
from tokexp.report import write_report
from tokexp.store.run import Run
from tokexp.tracking import log_run


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        real = run_here(home / "real", {"cache": False})
        keys = ("vocab_size", "lookahead", "seed", "threads")
        grid = itertools.product(range(1000, 11_000, 1000), (1, 2, 4, 8, 16), range(5), (1, 2))
        folders = [
            variant(real, home / str(number), dict(zip(keys, values, strict=True))).folder
            for number, values in enumerate(grid)
        ]
        for count in (1, 12, 500):
            taken = seconds(write_report, [Run(folder) for folder in folders[:count]], home / "report.html")
            print(f"report of {count} runs: {taken:.2f} s, {(home / 'report.html').stat().st_size / 1e6:.1f} MB")
        first, *rest = (seconds(log_run, Run(folder)) for folder in folders[:11])
        print(f"offline wandb: {first:.2f} s for the first job, then {sum(rest) / len(rest):.2f} s a job")


if __name__ == "__main__":
    main()
