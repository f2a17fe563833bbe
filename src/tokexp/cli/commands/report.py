"""Write report.html for any runs and sweeps, into the first folder."""

import argparse
from pathlib import Path

from tokexp.cli.commands import sync
from tokexp.errors import InputError
from tokexp.report import write_report
from tokexp.report.results import Study
from tokexp.store import layout
from tokexp.store.run import Run
from tokexp.store.study import find_runs
from tokexp.tracking.reports import blocks_module, publish_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, sweeps or folders of those")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the page here instead")
    parser.add_argument("--wandb", action="store_true", help="also upload the runs, and make a W&B Report of them")
    sync.add_upload_arguments(parser.add_argument_group("with --wandb"))


def run(arguments: argparse.Namespace) -> int:
    if not arguments.wandb and (sync.wandb_changes(arguments) or arguments.include_disabled):
        raise InputError("These options are about the upload to wandb. Add --wandb, or leave them out.")
    path = arguments.out or arguments.folders[0] / layout.REPORT
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out {path} must name a page, such as {path.with_suffix('.html') if path.name else 'a.html'}."
        )
    runs = find_runs(arguments.folders)
    try:
        write_report(runs, path)
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror}. Choose another place with --out.") from error
    print(f"Report: {path}", flush=True)
    return _publish(runs, arguments) if arguments.wandb else 0


def _publish(runs: list[Run], arguments: argparse.Namespace) -> int:
    blocks_module()  # a missing extra should show before the uploads
    outcomes = sync.upload(runs, arguments)
    uploads = {(it.upload.entity, it.upload.project): it.run for it in outcomes if it.upload}
    if not uploads:
        raise InputError("None of these runs is on the wandb server, so a Report would be empty.")
    if len(uploads) > 1:
        places = " and ".join("/".join(place) for place in uploads)
        raise InputError(f"The runs are in {places}. Gather them in one project with --entity and --project.")
    (entity, project), uploaded = uploads.popitem()
    changes = sync.wandb_changes(arguments) | {"entity": entity, "project": project}
    print(f"W&B Report: {publish_report(Study(runs), uploaded.settings.wandb.model_copy(update=changes))}")
    return sync.exit_status(outcomes)
