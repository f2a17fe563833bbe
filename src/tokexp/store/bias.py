"""Bias estimates in a run folder: bias/<name>/, one for the run's own scorer and one for each set of scores."""

from pathlib import Path

import polars as pl

from tokexp import files
from tokexp.analysis.bias.result import FITS, RULES, Estimate
from tokexp.store import layout
from tokexp.store.run import Run
from tokexp.store.writer import write_parquet

FOLDER = "bias"
SUMMARY = "estimate.json"
EXTERNAL_PREFIX = "scores-"  # keeps a model's scores from taking the place of the run's own


def write_estimate(run_folder: Path, name: str, estimate: Estimate) -> Path:
    home = run_folder / FOLDER / name
    with files.atomic_folder(home, replace=True) as folder:
        write_parquet(folder / "rules.parquet", estimate.rules)
        write_parquet(folder / "fits.parquet", estimate.fits)
        files.write_json(folder / SUMMARY, {"format_version": layout.FORMAT_VERSION, **estimate.metrics})
    return home


def read_estimates(run_folder: Path) -> dict[str, Estimate]:
    """By name. The run's own comes first."""
    run, estimates = Run(run_folder), {}
    names = [path.parent.name for path in (run_folder / FOLDER).glob(f"[!.]*/{SUMMARY}")]
    for name in sorted(names, key=lambda name: (name.startswith(EXTERNAL_PREFIX), name)):
        home = f"{FOLDER}/{name}"
        layout.read_versioned(run_folder / home / SUMMARY)
        estimate = Estimate(_table(run, f"{home}/rules", RULES), _table(run, f"{home}/fits", FITS))
        if estimate.fits["kind"].first() != "main":
            raise layout.damaged(run_folder / home / "fits.parquet", "it has no main fit")
        estimates[name] = estimate
    return estimates


def _table(run: Run, name: str, schema: pl.Schema) -> pl.DataFrame:
    table = run.table(name, *schema).select(schema.names())
    if table.schema != schema:
        raise layout.damaged(run.folder / f"{name}.parquet", "its columns have other types")
    return table
