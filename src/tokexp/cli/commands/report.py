"""Write report.html for any runs and sweeps, into the first folder."""

import argparse
from pathlib import Path
from typing import Any

from tokexp.cli.commands import sync
from tokexp.cli.display import print_verdicts
from tokexp.errors import InputError
from tokexp.report.page import write_page
from tokexp.report.results import Study
from tokexp.report.table_file import require_table_format, write_table
from tokexp.report.verdict import unknown_metrics
from tokexp.settings.goal import Goal, listed
from tokexp.store import layout
from tokexp.store.study import find_runs
from tokexp.tracking.reports import blocks_module, publish_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, sweeps or folders of those")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the page here instead")
    parser.add_argument("--table", type=Path, metavar="FILE", help="also write the ranking as .csv, .md or .tex")
    parser.add_argument("--objective", action="append", metavar="O", help="rank by this, such as min:test/rmse")
    parser.add_argument("--constraint", action="append", metavar="C", help="such as 'test/length_max<=40'")
    parser.add_argument("--wandb", action="store_true", help="also upload the runs, and make a W&B Report of them")
    sync.add_upload_arguments(parser.add_argument_group("with --wandb"))


def run(arguments: argparse.Namespace) -> int:
    if not arguments.wandb and (sync.wandb_changes(arguments) or arguments.include_disabled or arguments.again):
        raise InputError("These options are about the upload to wandb. Add --wandb, or leave them out.")
    path = arguments.out or arguments.folders[0] / layout.REPORT
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out {path} must name a page, such as {path.with_suffix('.html') if path.name else 'a.html'}."
        )
    if arguments.table:
        require_table_format(arguments.table)
    goal = _chosen_goal(arguments)
    study = Study(find_runs(arguments.folders), goal)
    if goal and study.datasets and all(map(unknown_metrics, study.datasets)):
        raise InputError(unknown_metrics(study.datasets[0]))
    print_verdicts(study)
    outputs = [("Report", "--out", path, write_page), ("Table", "--table", arguments.table, write_table)]
    for name, option, file, write in (output for output in outputs if output[2]):
        try:
            write(study, file)
        except OSError as error:
            raise InputError(
                f"Could not write {file}: {error.strerror}. Choose another place with {option}."
            ) from error
        print(f"{name}: {file}", flush=True)
    return _publish(study, arguments) if arguments.wandb else 0


def _chosen_goal(arguments: argparse.Namespace) -> dict[str, Any] | None:
    """Each option replaces its own part of the runs' goal."""
    given = {"objectives": arguments.objective, "constraints": arguments.constraint}
    goal = Goal.parse(*([item for text in texts or [] for item in listed(text)] for texts in given.values()))
    return {part: getattr(goal, part) for part, texts in given.items() if texts} or None


def _publish(study: Study, arguments: argparse.Namespace) -> int:
    blocks_module()  # a missing extra should show before the uploads
    outcomes = sync.upload(study.runs, arguments)
    uploads = {(it.upload.entity, it.upload.project): it.run for it in outcomes if it.upload}
    if not uploads:
        raise InputError("None of these runs is on the wandb server, so a Report would be empty.")
    if len(uploads) > 1:
        places = " and ".join("/".join(place) for place in uploads)
        raise InputError(f"The runs are in {places}. Gather them in one project with --entity and --project.")
    (entity, project), uploaded = uploads.popitem()
    changes = sync.wandb_changes(arguments) | {"entity": entity, "project": project}
    print(f"W&B Report: {publish_report(study, uploaded.settings.wandb.model_copy(update=changes))}")
    return sync.exit_status(outcomes)
