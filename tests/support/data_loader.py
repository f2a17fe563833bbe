"""A training script: `data_loader.py FOLDER STATE` gets into a state, then uses tokexp in DataLoader workers.

FOLDER has a folder for each family, with `run`, `shards` and a pickle of the tokenizer. The results go to stdout.
"""

import faulthandler
import hashlib
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import psutil

WORKER_SECONDS = 90
THREADS = 2
STEPS = 10
HEAVY = {"hydra", "pandas", "polars", "wandb"}


def digest(value):
    return hashlib.sha256(json.dumps(value, default=np.ndarray.tolist).encode()).hexdigest()


def inputs_for(family):
    """Enough of them that the native core shares the work among threads."""
    rng = np.random.default_rng(0)
    if family.startswith("text"):
        words = ["the", "robot's", "arm", "moves", "1234", "文字", "again.\n"]
        return [" ".join(rng.choice(words, 200).tolist()) for _ in range(200)]
    if family.startswith("cells"):
        return rng.integers(0, 4, (2000, STEPS, 3))
    return rng.normal(size=(500, STEPS, 3)).cumsum(axis=1)


def use(tokenizer, family):
    inputs = inputs_for(family)
    ids, batch = tokenizer.encode(inputs[0]), tokenizer.encode_batch(inputs)
    results = {
        "encode": ids,
        "decode": tokenizer.decode(ids),
        "encode_batch": batch,
        "decode_batch": tokenizer.decode_batch(batch),
    }
    if not family.startswith("text"):
        cursor = tokenizer.cursor(STEPS)
        results["cursor"] = []
        while not cursor.done:
            results["cursor"].append(cursor.allowed())
            cursor.push(np.flatnonzero(cursor.allowed())[-1])
    return {name: digest(value) for name, value in results.items()}


def use_all(folder, inherited):
    """`inherited` holds the tokenizers that the parent has, by family."""
    import tokexp

    results = {}
    for home in sorted(folder.iterdir()):
        tokenizers = {
            "load": tokexp.load(home / "run", threads=THREADS),
            "unpickle": pickle.loads((home / "pickle").read_bytes()),
        }
        if home.name in inherited:
            tokenizers["inherit"] = inherited[home.name]
        for origin, tokenizer in tokenizers.items():
            results[f"{home.name} {origin}"] = use(tokenizer, home.name)
        results[f"{home.name} batches"] = digest(list(tokexp.batches(home / "shards", max_sequences=8)))
    return results


def load_all(folder):
    import tokexp

    return {home.name: tokexp.load(home / "run", threads=THREADS) for home in folder.iterdir()}


def start_threads(work):
    before = psutil.Process().num_threads()
    work()
    assert psutil.Process().num_threads() > before, "no thread was started, so this state tests nothing"


def after_nothing(folder):
    return {}


def after_tokexp(folder):
    tokenizers = load_all(folder)
    start_threads(lambda: use_all(folder, tokenizers))
    return tokenizers


def after_polars(folder):
    """And pyarrow, which tokexp reads Parquet with."""
    import polars as pl
    import pyarrow.parquet as pq

    tokenizers, files = load_all(folder), sorted(folder.glob("*/run/merges.parquet"))
    start_threads(lambda: pl.read_parquet(files).group_by("stage").len())
    start_threads(lambda: [pq.ParquetFile(file, pre_buffer=True).read(use_threads=True) for file in files])
    assert sum(len(tokenizer.merges) for tokenizer in tokenizers.values())  # each now holds a frame
    return tokenizers


def after_torch(folder):
    import torch

    tokenizers = load_all(folder)
    start_threads(lambda: torch.ones(2_000_000).add_(1))
    return tokenizers


STATES = {"nothing": after_nothing, "tokexp": after_tokexp, "polars": after_polars, "torch": after_torch}


def work(job):
    faulthandler.dump_traceback_later(WORKER_SECONDS, exit=True)
    return {"results": use_all(*job), "imported": sorted(HEAVY & sys.modules.keys())}


def main(folder, state):
    from torch.utils.data import DataLoader

    jobs = [(folder, STATES[state](folder))]
    options = {"batch_size": None, "num_workers": 1, "collate_fn": work}
    methods = ("fork", "spawn")
    json.dump(
        {way: next(iter(DataLoader(jobs, multiprocessing_context=way, **options))) for way in methods}, sys.stdout
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
