"""Write Parquet shards of ids, which `tokexp.batches` reads."""

import argparse
from pathlib import Path

from tokexp.cli.data_overrides import data_overrides
from tokexp.shards.writing import tokenize
from tokexp.store.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument("input", metavar="INPUT", help="@train, @test, or a file, folder, glob or hf://datasets/...")
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder to write")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="data.key, data.columns, data.episode_column or data.unit of INPUT; data.path where a split has moved",
    )
    parser.add_argument("--field", action="append", default=[], metavar="NAME", help="a field to encode; repeatable")
    parser.add_argument("--overwrite", action="store_true", help="replace OUT and all that it holds")


def run(arguments: argparse.Namespace) -> int:
    written = tokenize(
        Run.finished(arguments.run),
        arguments.input,
        arguments.out,
        fields=arguments.field,
        overwrite=arguments.overwrite,
        overrides=data_overrides(arguments.overrides),
    )
    empty = f" ({written.empty:,} with an empty field)" if written.empty else ""
    print(f"{arguments.out}: {written.records:,} records{empty}, {written.tokens:,} tokens, shards: {written.shards}")
    return 0
