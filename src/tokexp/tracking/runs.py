"""One wandb run for each job."""

import logging
import os
import shutil

from tokexp.files import write_json
from tokexp.settings.flat import flatten
from tokexp.store.run import Run

log = logging.getLogger(__name__)


def needs_logging(run: Run) -> bool:
    return run.settings.wandb.mode != "disabled" and not (run.folder / "wandb" / "logged.json").exists()


def log_run(run: Run) -> None:
    if not needs_logging(run):
        return
    try:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        shutil.rmtree(run.folder / "wandb", ignore_errors=True)
        with wandb.init(
            dir=run.folder,
            mode="offline",
            reinit="create_new",
            project=run.settings.wandb.project,
            group=run.sweep_name,
            config=flatten(run.settings),
            settings=wandb.Settings(
                silent=True, console="off", x_disable_machine_info=True, x_disable_stats=True, x_disable_meta=True
            ),
        ) as tracked:
            tracked.log(dict(run.metrics))
        write_json(run.folder / "wandb" / "logged.json", {"status": run.status})
    except Exception as error:
        log.warning("wandb did not log %s (%s). Its results are in its folder.", run.folder, error)
