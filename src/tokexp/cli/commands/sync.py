"""Upload runs and sweeps to wandb, also after they were copied to another machine."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tokexp.store.run import Run
from tokexp.store.study import find_runs
from tokexp.tracking.sync import Outcome, sync_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, sweeps or folders of those")
    add_upload_arguments(parser)


def add_upload_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--project", help="in place of each run's wandb.project")
    parser.add_argument("--entity", help="in place of each run's wandb.entity")
    parser.add_argument("--timeout", type=int, metavar="SECONDS", help="in place of each run's wandb.timeout")
    parser.add_argument("--include-disabled", action="store_true", help="also upload runs with wandb.mode=disabled")
    parser.add_argument("--again", action="store_true", help="also send runs that were sent, and since deleted there")


def run(arguments: argparse.Namespace) -> int:
    return exit_status(upload(find_runs(arguments.folders), arguments))


def wandb_changes(arguments: argparse.Namespace) -> dict[str, object]:
    return {key: value for key in ("project", "entity", "timeout") if (value := getattr(arguments, key)) is not None}


def upload(runs: Sequence[Run], arguments: argparse.Namespace) -> list[Outcome]:
    outcomes = []
    for outcome in sync_runs(
        runs, wandb_changes(arguments), include_disabled=arguments.include_disabled, again=arguments.again
    ):
        outcomes.append(outcome)
        if outcome.state == "failed":
            print(f"error: {outcome.run.folder} was not uploaded: {outcome.cause}", file=sys.stderr)
        elif outcome.state == "uploaded" and outcome.upload:
            print(f"{outcome.run.folder} -> {outcome.upload.url}", flush=True)
    counts = Counter(outcome.state for outcome in outcomes)
    print("wandb: " + ", ".join(f"{count} {state}" for state, count in counts.items()))
    if counts["already uploaded"]:
        print("To send again runs that were deleted on the server, add --again.")
    if counts["disabled"]:
        print("Runs with wandb.mode=disabled are uploaded only with --include-disabled.")
    if counts["failed"]:
        print("Nothing is lost. The same command tries the failed ones again.", file=sys.stderr)
    return outcomes


def exit_status(outcomes: Sequence[Outcome]) -> int:
    return int(any(outcome.state == "failed" for outcome in outcomes))
