"""One wandb run, made from a run folder: offline, or on the server."""

import json
import shutil
from pathlib import Path

from filelock import FileLock

from tokexp.settings.tracking import WandbSettings
from tokexp.store import layout
from tokexp.store.run import Run
from tokexp.tracking import content, session
from tokexp.tracking.receipt import FOLDER, Receipt, Upload, results_digest, run_id


class UploadError(RuntimeError):
    """wandb finished without an exception, but did not deliver everything."""


def record(run: Run, settings: WandbSettings, *, online: bool) -> Receipt:
    """Replace the folder's wandb run with a new one. If that fails, the old one stays."""
    home, results = run.folder / FOLDER, content.Results.read(run)
    home.mkdir(exist_ok=True)
    with FileLock(home / layout.JOB_LOCK, timeout=settings.timeout):
        previous = Receipt.of(run)
        ids = {run_id(run), *([previous.run_id] if previous else [])}
        earlier = _run_folders(home, ids)
        try:
            receipt = _write(results, settings, online=online)
        except Exception:
            session.close()
            _remove(_run_folders(home, ids) - earlier)
            raise
        _remove(earlier)
        if previous and not online:
            receipt = receipt.model_copy(update={"upload": previous.upload})
        receipt.save(run)
        return receipt


def _write(results: content.Results, settings: WandbSettings, *, online: bool) -> Receipt:
    run, digest = results.run, results_digest(results.run)
    session.limit_waits(settings)
    tracked = session.sdk().init(
        id=run_id(run),
        dir=run.folder.absolute(),
        mode="online" if online else "offline",
        resume="allow" if online else None,
        reinit="create_new",
        entity=settings.entity,
        project=settings.project,
        tags=settings.tags,
        group=run.sweep_name,
        job_type="train",
        name=content.display_name(run),
        config=run.settings.model_dump(),
    )
    folder, exit_code = Path(tracked.dir).parent, 1
    try:
        with session.staging_in(folder):
            session.within(settings.timeout if online else None, lambda: results.log(tracked))
        exit_code = int(run.status != "finished")
        upload = (
            Upload(
                server=session.server(), entity=tracked.entity, project=tracked.project, url=tracked.url, results=digest
            )
            if online
            else None
        )
    finally:
        session.within(2 * settings.timeout if online else None, lambda: tracked.finish(exit_code))
    if online:
        _require_delivery(folder)
    _make_copyable(folder, like=run.folder / layout.CONFIG)
    return Receipt(run_id=run_id(run), results=digest, upload=upload)


def _require_delivery(folder: Path) -> None:
    """The SDK does not raise when the server refuses metrics, files or artifacts. It only logs that."""
    lines = (folder / "logs" / "debug-internal.log").read_bytes().splitlines()
    for entry in (json.loads(line) for line in lines if b'"level":"ERROR' in line):
        if not entry["msg"].startswith("api: "):  # one request, which a retry may have made good
            raise UploadError(": ".join(str(entry[key]) for key in ("msg", "error") if key in entry))


def _make_copyable(folder: Path, like: Path) -> None:
    """wandb links to a log outside the folder, and lets only their owner read the staged files."""
    for path in folder.rglob("*"):
        if path.is_symlink():
            path.unlink()
        elif path.parent.name == "staging":
            shutil.copymode(like, path)


def _run_folders(home: Path, ids: set[str]) -> set[Path]:
    """Only this job's: the user's own wandb runs may share the folder."""
    return {path for path in home.glob("*run-*") if ids & set(path.name.split("-")[-2:]) and path.is_dir()}


def _remove(folders: set[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
