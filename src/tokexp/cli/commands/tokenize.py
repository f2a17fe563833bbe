"""Write Parquet shards of ids, which `tokexp.batches` reads, or one flat file for pretraining code."""

import argparse
import re
from pathlib import Path

from tokexp.cli.data_overrides import data_overrides
from tokexp.errors import InputError
from tokexp.limits import MAX_PARTS
from tokexp.shards.format import WHOLE, Part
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
        help="keys that say what to read of INPUT, such as data.key; data.path where a split has moved",
    )
    parser.add_argument("--field", action="append", default=[], metavar="NAME", help="a field to encode; repeatable")
    parser.add_argument(
        "--format", choices=["parquet", "bin"], default="parquet", help="bin writes tokens.bin and offsets.npy"
    )
    parser.add_argument("--eos", metavar="TOKEN", help="bin: a special token or an id; default: tokenizer.eos")
    parser.add_argument(
        "--part", metavar="I/N", help="only the I-th of N parts, counted from 0, into an OUT of its own"
    )
    parser.add_argument("--stride", type=int, metavar="N", help="start a chunk every N steps; default: data.chunk")
    parser.add_argument("--overwrite", action="store_true", help="replace OUT and all that it holds")


def run(arguments: argparse.Namespace) -> int:
    if arguments.eos is not None and arguments.format != "bin":
        raise InputError(
            "Parquet shards keep records apart without an end token. Add --format bin, or leave out --eos."
        )
    written = tokenize(
        Run.finished(arguments.run),
        arguments.input,
        arguments.out,
        fields=arguments.field,
        overwrite=arguments.overwrite,
        overrides=data_overrides(arguments.overrides),
        part=WHOLE if arguments.part is None else _part(arguments.part),
        is_flat=arguments.format == "bin",
        eos=arguments.eos,
        stride=arguments.stride,
    )
    empty = f" ({written.empty:,} with an empty field)" if written.empty else ""
    print(f"{arguments.out}: {written.records:,} records{empty}, {written.tokens:,} tokens, {written.form}")
    return 0


def _part(text: str) -> Part:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not int(match[1]) < int(match[2]) <= MAX_PARTS:
        raise InputError(
            f"--part {text} is not possible. Give I/N, where I counts from 0 to N - 1 and N is at most {MAX_PARTS:,}: "
            "four jobs take 0/4 to 3/4."
        )
    return Part(int(match[1]), int(match[2]))
