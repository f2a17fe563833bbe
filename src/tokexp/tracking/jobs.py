"""Logging a job when it ends. Whatever happens to wandb, the job's results stay as they are."""

import logging
import shlex
import time

from tokexp.errors import InputError
from tokexp.store.run import Run
from tokexp.tracking import session
from tokexp.tracking.attempt import record
from tokexp.tracking.receipt import Receipt, place_of

log = logging.getLogger(__name__)

RETRY_AFTER_SECONDS = 30 * 60
_offline_until = 0.0  # after a failed upload, so that the jobs that follow do not each wait for the server


def needs_logging(run: Run) -> bool:
    try:
        if run.status == "missing" or run.settings.wandb.mode == "disabled":
            return False
        receipt = Receipt.of(run)
        return receipt is None or not receipt.is_current(run)
    except (InputError, OSError):  # a damaged run has nothing to log, and the summary names it
        return False


def log_run(run: Run) -> None:
    """Leave exactly one wandb run for a job that has finished or failed. Never raises."""
    try:
        if needs_logging(run) and not (run.settings.wandb.mode == "online" and _upload(run)):
            record(run, place_of(run), online=False)
    except Exception as error:
        log.warning("wandb did not log %s: %s. The run folder is complete.", run.folder, session.explain(error))


def _upload(run: Run) -> bool:
    global _offline_until
    if time.monotonic() < _offline_until:
        return False
    try:
        record(run, place_of(run), online=True)
    except InputError:  # damage to the folder, and no fault of the server
        raise
    except Exception as error:
        _offline_until = time.monotonic() + RETRY_AFTER_SECONDS
        folder = run.folder if run.number is None else run.folder.parent
        log.warning(
            "wandb cannot upload: %s. Runs are kept offline; upload them later with: tokexp sync %s",
            session.explain(error),
            shlex.quote(str(folder)),
        )
        return False
    return True
