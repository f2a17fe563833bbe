"""What `tokexp tokenize` wrote from the stored runs of format 2. It is never regenerated."""

import json
from pathlib import Path

import numpy as np
import polars as pl

import tokexp
from tokexp.actions.readers.demo import demo_episodes
from tokexp.cli import main

STORED = Path(__file__).parent / "format_2"
RUNS = Path(__file__).parents[1] / "store/format_2"


def test_parts_open_as_one_and_decode_to_the_frames_that_they_name():
    table = pl.read_parquet(STORED / "parts/*/*.parquet")
    batches = tokexp.batches(STORED / "parts", max_sequences=1)
    assert [(batch["record"].item(), batch["ids"][0].tolist()) for batch in batches] == list(
        enumerate(table["ids"].to_list())
    )
    assert len(table) == 20

    tokenizer, demo = tokexp.load(RUNS / "compact"), demo_episodes(0)
    episodes = np.split(demo.values[:, [0, 4, 6]], demo.ends[:-1])
    for row in table.iter_rows(named=True):
        true = episodes[row["source_episode"]][row["source_frame"] :][:8]
        decoded = tokenizer.decode(row["ids"], context=np.array(row["context"]))
        assert (abs(decoded[: len(true)] - true) <= [0.02, 0.02, 0]).all()


def test_a_flat_part_holds_its_lines_and_is_written_again_as_it_was(tmp_path):
    flat, tokenizer = STORED / "flat", tokexp.load(RUNS / "sets")
    description = json.loads((flat / "tokens.json").read_text())
    documents = np.split(np.fromfile(flat / "tokens.bin", description["dtype"]), np.load(flat / "offsets.npy")[1:-1])
    lines = [line for file in sorted(RUNS.glob("inputs/test/*")) for line in file.read_text("utf-8").splitlines(True)]
    assert [tokenizer.decode(ids.tolist()) for ids in documents] == [f"{line}</s>" for line in lines[-5:]]

    arguments = [RUNS / "sets", RUNS / "inputs/test", tmp_path / "flat", "--format", "bin", "--part", "1/2"]
    assert main.run(["tokenize", *map(str, arguments)]) == 0
    for name in ("tokens.bin", "offsets.npy"):
        assert (tmp_path / "flat" / name).read_bytes() == (flat / name).read_bytes()
    assert description.items() <= json.loads((tmp_path / "flat/tokens.json").read_text()).items()
