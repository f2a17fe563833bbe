"""The preset `policy` beside the FAST recipe, at FAST's mean length: errors and latency. See bench_probe.py too."""

import math
import statistics
import tempfile
import time

import numpy as np
from bench_actions import as_npz, latencies
from corpora import generated_actions
from harness import print_table, print_target, real_data
from yardstick import fast

import tokexp

# Steps in a chunk. All of these were looked at while the recipe was chosen.
SETS = {"pusht.npz": 10, "g1.npz": 30, "aloha_insertion.npz": 50, "dobot_lerobot_v2": 10, "so101_csv": 30}
UNSEEN = {"franka_npy": 50}
UNLIKE = {
    "as recorded": lambda moves: moves,
    "twice as large": lambda moves: 2 * moves,
    "four times as large": lambda moves: 4 * moves,
    "each joint as its neighbour": lambda moves: np.roll(moves, 1, axis=2),
}


def train_fast(train, chunk):
    return tokexp.train(
        train,
        quantizer="fast",
        tokenizer="flat_bpe",
        vocab_size=1024,
        chunk=chunk,
        stride=max(chunk // 5, 1),
        threads=1,
    )


def train_ordered(train, chunk, fast_tokens):
    return tokexp.train(train, experiment="policy", chunk=chunk, tokens=max(math.ceil(fast_tokens), 8), threads=1)


def errors_of(tokenizer, moves, unit):
    """Of [chunks, step, D] in normalised units, and in the same."""
    context = np.zeros((len(moves), 1, len(unit)))
    ids = tokenizer.encode_batch(moves * unit, context=context)
    errors = np.array(tokenizer.decode_batch(ids, context=context)) / unit - moves
    each = np.sqrt((errors**2).mean(axis=(1, 2)))
    rmse, tokens = float(np.sqrt((each**2).mean())), statistics.fmean(map(len, ids))
    return {"tokens": tokens, "rmse": rmse, "p99": float(np.quantile(each, 0.99)), "max": float(np.abs(errors).max())}


def reconstruct(path, chunk):
    train, test = fast.split(path)
    unit, theirs = fast.unit(train), train_fast(train, chunk)
    start = time.process_time()
    ours = train_ordered(train, chunk, fast.measure(path, chunk, 10)["tokens_per_step"] * chunk)
    seconds = time.process_time() - start
    moves = fast.chunks(test, chunk, chunk) / unit
    return {
        "FAST": {name: errors_of(theirs, change(moves), unit) for name, change in UNLIKE.items()},
        "policy": {name: errors_of(ours, change(moves), unit) for name, change in UNLIKE.items()},
        "times": [seconds, *np.median(latencies(ours, test, chunk), axis=0).tolist()],
    }


def compare_errors():
    found = {name: (path, chunk) for name, chunk in (SETS | UNSEEN).items() if (path := real_data(f"actions/{name}"))}
    with tempfile.TemporaryDirectory() as scratch:
        sets = found or {"generated": (generated_actions(), 30)}
        results = {name: reconstruct(as_npz(path, scratch), chunk) for name, (path, chunk) in sets.items()}
    header = [
        "data",
        "tokenizer",
        "tokens",
        "RMSE",
        "a chunk's, p99",
        "largest error",
        "fit s",
        "encode ms",
        "decode ms",
    ]
    rows = [
        [data, name, *one[name]["as recorded"].values(), *(one["times"] if name == "policy" else [""] * 3)]
        for data, one in results.items()
        for name in ("FAST", "policy")
    ]
    print_table("Held-out whole chunks, 1,024 ids, one thread", header, rows)
    rows = [
        [data, name, *(f"{case['rmse']:.3f} in {case['tokens']:.0f}" for case in one[name].values())]
        for data, one in results.items()
        for name in ("FAST", "policy")
    ]
    print_table(
        "RMSE, and in how many tokens, on motion unlike the training data", ["data", "tokenizer", *UNLIKE], rows
    )
    ratios = [
        one["policy"]["as recorded"]["rmse"] / one["FAST"]["as recorded"]["rmse"]
        for name, one in results.items()
        if name not in UNSEEN
    ]
    print_target("RMSE against FAST, geometric mean", statistics.geometric_mean(ratios), at_most=1)
    print_target("RMSE against FAST, worst set", max(ratios), at_most=1.5)
    _, encode, decode = np.max([one["times"] for one in results.values()], axis=0)
    print_target("median ms to encode a chunk, worst set", encode, at_most=0.2)
    print_target("median ms to decode a chunk, worst set", decode, at_most=0.2)


if __name__ == "__main__":
    compare_errors()
