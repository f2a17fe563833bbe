"""Write a run's text tokenizer for Hugging Face tokenizers or tiktoken."""

import argparse
from pathlib import Path

from tokexp.shards.destination import check_file, run_inputs
from tokexp.store.run import Run
from tokexp.text.export import export_tokenizer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="ends in .json (Hugging Face) or .tiktoken")


def run(arguments: argparse.Namespace) -> int:
    finished = Run.finished(arguments.run)
    check_file(arguments.file, run_inputs(finished))
    export_tokenizer(finished.tokenizer(), arguments.file)
    print(arguments.file)
    return 0
