"""Set-BPE on 3,000 steps of 256 dimensions, beside the first release: both stages, 3,072 merges, lookahead 8.

Times are CPU seconds on one thread, the least of three. The benchmark fails unless both give the same merges.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from corpora import cell_files, load_cells
from harness import print_table, print_target, skip

EPISODES, STEPS, WIDTH = 30, 100, 256

TRAIN = """
import json, sys, time
import numpy as np
import tokexp

data, seconds = np.load(sys.argv[1]), []
episodes, bins = list(data["episodes"]), data["bins"].tolist()
for _ in range(3):
    start = time.process_time()
    tokenizer = tokexp.train(episodes, bins=bins, vocab_size=sum(bins) + 3072, lookahead=8, threads=1)
    seconds.append(time.process_time() - start)
print(json.dumps([min(seconds), tokenizer.merges["left", "right", "offset", "gain"].rows()]))
"""


def noise(bins):
    return np.random.default_rng(0).integers(0, bins, (EPISODES, STEPS, WIDTH)), np.full(WIDTH, bins)


def side_by_side(path):
    """Many robots as one: each repeat of the set's dimensions holds other steps."""
    cells = load_cells(path)
    robots = -(-WIDTH // len(cells.bins))
    columns = np.hstack(np.split(cells.values[: robots * EPISODES * STEPS], robots))
    return columns[:, :WIDTH].reshape(EPISODES, STEPS, WIDTH), np.tile(cells.bins, robots)[:WIDTH]


def main():
    if not (release := os.environ.get("TOKEXP_RELEASE_PYTHON")):
        return skip("no $TOKEXP_RELEASE_PYTHON")
    cases = {f"{name}, side by side": side_by_side(path) for name, path in cell_files("g1", "drawer").items()}
    cases |= {f"noise, {bins} bins": noise(bins) for bins in (4, 16)}
    rows = []
    with tempfile.TemporaryDirectory(prefix="tokexp-bench-") as folder:
        path = Path(folder, "cells.npz")
        for name, (episodes, bins) in cases.items():
            np.savez(path, episodes=episodes, bins=bins)
            outputs = (subprocess.check_output([python, "-c", TRAIN, path]) for python in (release, sys.executable))
            (then, old_merges), (now, merges) = map(json.loads, outputs)
            if merges != old_merges:
                sys.exit(f"The merges of {name} are not the release's.")
            rows.append([name, int(bins.sum()), then, now, then / now])
    print_table("256 dimensions, one thread (CPU s)", ["case", "atoms", "release", "now", "times faster"], rows)
    for name, *_, ratio in rows:
        print_target(f"{name}, against the release", ratio, at_least=2)


if __name__ == "__main__":
    main()
