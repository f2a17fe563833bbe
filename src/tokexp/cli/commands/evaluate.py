"""Give the metrics of a finished run on new data, as JSON. The run is not changed."""

import argparse
import json
from pathlib import Path

from tokexp.cli.data_overrides import data_overrides
from tokexp.errors import InputError
from tokexp.files import write_json
from tokexp.pipeline.new_data import evaluate_run
from tokexp.shards.destination import check_file, run_inputs
from tokexp.store.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument("input", metavar="INPUT", help="a file, or a folder or quoted glob whose entries are test sets")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="how to read INPUT, such as data.key or data.parallel; data.test_sets=null takes it as one set; "
        "measures and their keys; data.path where the training data has moved",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the JSON here, and not to the terminal")


def run(arguments: argparse.Namespace) -> int:
    finished, out = Run.finished(arguments.run), arguments.out
    overrides = data_overrides(arguments.overrides)
    if out is not None:
        if out.is_dir() or out.suffix.lower() != ".json":
            raise InputError(f"--out {out} is no name for a JSON file. Give one such as evaluation.json.")
        check_file(out, run_inputs(finished, [arguments.input, overrides.get("data.test_sets")]))
    metrics = evaluate_run(finished, arguments.input, overrides)
    if out is None:
        print(json.dumps(metrics, indent=1))
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_json(out, metrics)
        print(out)
    return 0
