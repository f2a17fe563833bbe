"""Write a run's text tokenizer for Hugging Face tokenizers or tiktoken."""

import argparse
from pathlib import Path

from tokexp.domain import domain_of
from tokexp.shards.destination import check_file, run_inputs
from tokexp.store.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="ends in .json (Hugging Face) or .tiktoken")


def run(arguments: argparse.Namespace) -> int:
    finished = Run.finished(arguments.run)
    check_file(arguments.file, run_inputs(finished))
    domain_of(finished.settings.data).export(finished.tokenizer(), arguments.file)
    print(arguments.file)
    return 0
