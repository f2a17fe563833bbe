"""The half of check.sh that runs beside tokexp: it trains, exports, and notes what the native code gives."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

import tokexp

STEPS, CHUNKS = 30, 64


def command(*arguments):
    subprocess.run(["tokexp", *arguments], check=True, stdout=subprocess.DEVNULL)


def write_stats(path, dataset, moves):
    """As LeRobot keeps them for relative actions."""
    rows = moves.reshape(-1, moves.shape[-1]).astype(np.float64)
    low, high = np.quantile(rows, [0.01, 0.99], axis=0)
    own = {"mean": rows.mean(axis=0), "std": rows.std(axis=0), "q01": low, "q99": high}
    every = json.loads((dataset / "meta/stats.json").read_text())
    path.write_text(json.dumps(every | {"action": {name: values.tolist() for name, values in own.items()}}))


def prepare(name, dataset, overrides, normalization):
    common = ["data=actions", f"data.path='{dataset}'", f"data.chunk={STEPS}", "wandb.mode=disabled"]
    command(*overrides, *common, f"hydra.run.dir={name}_run")
    tokenizer = tokexp.load(f"{name}_run")
    dimensions = tokenizer.quantizer.dimensions
    table = pl.read_parquet(dataset / "data/**/*.parquet").sort("index")
    actions, states = (np.array(table[key].to_list(), np.float32) for key in ("action", "observation.state"))
    episode = table["episode_index"].to_numpy()
    starts = np.random.default_rng(0).choice(np.flatnonzero(episode[:-STEPS] == episode[STEPS:]), CHUNKS)
    chunks, states = actions[starts[:, None] + np.arange(STEPS)], states[starts]
    context = states if dimensions.takes_state else None
    ids = tokenizer.encode_batch(chunks, context=context)
    subtracted, stats = states * ~dimensions.absolute, dataset / "meta/stats.json"
    if dimensions.takes_state:
        write_stats(stats := Path(f"{name}_stats.json"), dataset, chunks - subtracted[:, None])
    command("export", f"{name}_run", name, "--stats", stats, "--normalization", normalization)
    np.savez(
        name,
        chunks=chunks,
        states=states,
        subtracted=subtracted,
        stats=stats.read_text(),
        ids=json.dumps(ids),
        decoded=tokenizer.decode_batch(ids, context=context),
        unit=tokenizer.quantizer.unit,
        range=dimensions.move_range if dimensions.takes_state else dimensions.range,
        normalization=normalization,
        is_relative=dimensions.takes_state,
        encodes_alone="experiment=policy" in overrides,
    )


def main(dataset):
    names = json.loads((dataset / "meta/info.json").read_text())["features"]["action"]["names"]
    grippers = [index for index, name in enumerate(names) if "gripper" in name.lower()]
    relative = ["data.context=observation.state", f"data.absolute={grippers}"]
    prepare("plain", dataset, ["experiment=policy", "quantizer.tokens=24", "data.context=none"], "mean_std")
    prepare("relative", dataset, ["experiment=policy", "quantizer.tokens=16", *relative], "quantile")
    prepare("compact", dataset, ["experiment=compact", "data.context=none"], "quantile")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
