"""Write a run's tokenizer for another library."""

import argparse
from pathlib import Path

from tokexp.domain import Normalization, domain_of
from tokexp.errors import InputError
from tokexp.shards.destination import check_file, run_inputs
from tokexp.store.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument(
        "out",
        type=Path,
        metavar="OUT",
        help="a folder for transformers; for text also a file that ends in .json (Hugging Face) or .tiktoken",
    )
    parser.add_argument(
        "--stats",
        type=Path,
        metavar="FILE",
        help="actions: LeRobot's stats.json or openpi's norm_stats.json; without it the caller passes raw units",
    )
    parser.add_argument(
        "--normalization", choices=["quantile", "mean_std"], help="actions: how the caller normalises with --stats"
    )


def run(arguments: argparse.Namespace) -> int:
    if (arguments.stats is None) != (arguments.normalization is None):
        raise InputError("--stats and --normalization go together. Give both, or neither for actions in raw units.")
    finished = Run.finished(arguments.run)
    inputs = run_inputs(finished)
    for path in (arguments.out, arguments.out / "tokenizer.json"):
        check_file(path, inputs)
    normalization = arguments.stats and Normalization(arguments.stats, arguments.normalization)
    domain_of(finished.settings.data).export(finished.tokenizer(), arguments.out, normalization, finished.metrics)
    print(arguments.out)
    return 0
