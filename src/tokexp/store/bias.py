"""Bias estimates in a run folder: bias/<name>/, one for the run's own scorer and one for each set of scores."""

from pathlib import Path

import polars as pl

from tokexp.analysis.bias.result import FITS, RULES, Estimate
from tokexp.measure import Measured
from tokexp.store import layout
from tokexp.store.run import Run
from tokexp.store.writer import RunWriter

FOLDER = "bias"
SUMMARY = "estimate.json"
EXTERNAL_PREFIX = "scores-"  # keeps a model's scores from taking the place of the run's own


def as_measured(estimate: Estimate) -> Measured:
    metrics = {key.removeprefix("analysis/"): value for key, value in estimate.metrics.items()}
    summary = {"format_version": layout.FORMAT_VERSION, **estimate.metrics}
    return Measured(metrics, {"rules": estimate.rules, "fits": estimate.fits}, {Path(SUMMARY).stem: summary})


def write_estimate(run_folder: Path, name: str, estimate: Estimate) -> Path:
    measured = as_measured(estimate)
    return RunWriter(run_folder).write_folder(f"{FOLDER}/{name}", measured.tables, measured.documents)


def read_estimates(run_folder: Path) -> dict[str, Estimate]:
    """By name. The run's own comes first."""
    run, estimates = Run(run_folder), {}
    names = [path.parent.name for path in (run_folder / FOLDER).glob(f"[!.]*/{SUMMARY}")]
    for name in sorted(names, key=lambda name: (name.startswith(EXTERNAL_PREFIX), name)):
        home = f"{FOLDER}/{name}"
        warning = str(layout.read_versioned(run_folder / home / SUMMARY).get("analysis/bias_warning") or "") or None
        estimate = Estimate(_table(run, f"{home}/rules", RULES), _table(run, f"{home}/fits", FITS), warning)
        if estimate.fits["kind"].first() != "main":
            raise layout.damaged(run_folder / home / "fits.parquet", "it has no main fit")
        estimates[name] = estimate
    return estimates


def _table(run: Run, name: str, schema: pl.Schema) -> pl.DataFrame:
    table = run.table(name, *schema).select(schema.names())
    if table.schema != schema:
        raise layout.damaged(run.folder / f"{name}.parquet", "its columns have other types")
    return table
