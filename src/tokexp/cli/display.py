"""What a run or a sweep prints when it ends."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokexp.store import layout
from tokexp.store.run import Run

# Metrics of the held-out split, or of the training split where there is none.
_HEADLINES = ("tokens", "compression", "tokens_per_step", "bytes_per_token", "max_error")
_APPROXIMATE = "The bias is an approximation: the parents of a Set-BPE rule need not be neighbours in the ids."


def print_run(folder: Path) -> None:
    metrics = layout.read_json(folder / layout.METRICS)
    names = ["train/vocab_size", *_headline_names(metrics), "analysis/windowed", "analysis/filtered", "analysis/oov"]
    names += ["analysis/bias", "analysis/bias_stderr", "analysis/bias_reason", "train/seconds", "train/threads"]
    for name in [*names, *Run(folder).directions]:
        if metrics.get(name) is not None:
            print(f"{name:<22} {_format(metrics[name])}")
    if metrics.get("analysis/bias") is not None and metrics.get("analysis/bias_approximate"):
        print(_APPROXIMATE)
    print(f"Run folder: {folder}" + (" (merges from the cache)" if metrics["train/cached"] else ""))


def print_estimate(fits: Sequence[Mapping[str, object]]) -> None:
    names = ["kind", "cutoff", "window", "estimate", "stderr", "rules_in", "rules_out"]
    _print_table(names, [[fit[name] for name in names] for fit in fits])
    main = fits[0]
    if main["reason"]:
        print(f"There is no estimate. {main['reason']}")
        return
    print(f"Bias: {main['estimate']:.4f} nats, with a standard error of {main['stderr']:.4f}.")
    if main["approximate"]:
        print(_APPROXIMATE)


def conclude_sweep(folder: Path) -> int:
    """Print the table, and return the exit status: 2 if each failure was a mistake in the input, 1 for any other."""
    from tokexp.settings.flat import flatten
    from tokexp.store.study import sweep_runs

    runs = sweep_runs(folder)
    keys = runs[0].swept_keys
    present = {name: value for run in runs for name, value in run.metrics.items() if value is not None}
    names = [*_headline_names(present), *(name for name in ["analysis/bias"] if name in present)]
    names += dict.fromkeys(name for run in runs for name in run.directions if name in present)
    rows = []
    for run in runs:
        values = flatten(run.settings)
        seconds = "cached" if run.metrics.get("train/cached") else run.metrics.get("train/seconds")
        status = "ok" if run.status == "finished" else run.status
        rows.append([run.number, *(values.get(key) for key in keys), status, *map(run.metrics.get, names), seconds])
    _print_table(["job", *keys, "status", *names, "train/seconds"], rows)
    print(f"Report: {folder / layout.REPORT}\nTable:  {folder / layout.SUMMARY}", flush=True)
    unfinished = [run for run in runs if run.status != "finished"]
    if not unfinished:
        return 0
    print(f"error: {len(unfinished)} of {len(runs)} jobs failed. `tokexp resume` tries them again.", file=sys.stderr)
    print(f"Job {unfinished[0].number}: {unfinished[0].cause}", file=sys.stderr)
    return 2 if all(run.is_input_error for run in unfinished) else 1


def _headline_names(metrics: Mapping[str, object]) -> list[str]:
    split = "test" if "test/tokens" in metrics else "train"
    return [f"{split}/{name}" for name in _HEADLINES if f"{split}/{name}" in metrics]


def _format(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(name.replace("/", "\n")), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(_format(value)) for value in row))
    Console(width=10_000).print(table)  # a narrow terminal then wraps lines, and cuts no value
