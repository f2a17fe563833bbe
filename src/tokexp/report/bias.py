"""The estimate of tokenisation bias: the jump at the cutoff, and the checks that it is one."""

from typing import Any

import polars as pl

from tokexp.report import figures
from tokexp.report.answer import shown
from tokexp.report.figures import MAX_LINES
from tokexp.report.panels import Card, Panel, Section, Table
from tokexp.report.results import Dataset, Job, Setting, Spread
from tokexp.report.trends import lines_of
from tokexp.report.wording import by_keys, count, figure, legend_name, value_of
from tokexp.store.bias import read_estimates

BINS_A_SIDE = 15
Z_95 = 1.96
_TITLE = "Tokenisation bias"


def bias_overview(dataset: Dataset) -> Section:
    """The estimates of the jobs' own scorers, side by side. Each seed has its own."""
    scored = [setting for setting in dataset.settings if setting.values["analysis.bias.scorer"]]
    jobs = [job for (setting,) in lines_of(scored, dataset.keys) for _, job in sorted(setting.by_seed.items())]
    if len(jobs) < 2:
        return Section(_TITLE, [])
    keys = dataset.keys + ["seed"] * (len(dataset.seeds) > 1)
    rows = [
        [
            *(value_of(key, job.values[key]) for key in keys),
            *(figure(job.number(f"analysis/{name}")) for name in ("bias", "bias_stderr")),
            job.name,
            job.run.metrics.get("analysis/bias_reason"),
        ]
        for job in jobs
    ]
    styles = [*["setting"] * len(keys), *["number"] * 3, "text"]
    table = Table([*keys, "nats", "standard error", "job", ""], rows, styles)
    panels = [Panel("Estimates", table=table, width="full" if any(row[-1] for row in rows) else "half")]
    biases = {setting: bias for setting in scored if (bias := setting.spread("analysis/bias"))}
    return Section(_TITLE, [_against_vocabulary(dataset, biases), *panels] if len(biases) > 1 else panels)


def _against_vocabulary(dataset: Dataset, biases: dict[Setting, Spread]) -> Panel:
    keys, traces = [key for key in dataset.keys if key != "vocab_size"], []
    lines = lines_of(list(biases), keys)
    for index, line in enumerate(lines[:MAX_LINES]):
        settings = sorted(line, key=lambda setting: setting.values["vocab_size"])
        errors = [error.mean if (error := setting.spread("analysis/bias_stderr")) else 0 for setting in settings]
        traces.append(
            figures.points(
                legend_name(line[0].values, keys),
                [setting.values["vocab_size"] for setting in settings],
                [biases[setting].mean for setting in settings],
                [figures.hover(setting.label, f"{shown(biases[setting])} nats") for setting in settings],
                mode="lines+markers",
                marker={"color": figures.colour(index)},
                error_y=_intervals(errors, figures.colour(index)),
            )
        )
    x_axis = figures.value_axis("vocab_size", [setting.values["vocab_size"] for setting in biases])
    chart = figures.plot(traces, x_axis, figures.axis("bias, in nats", rangemode="tozero"), showlegend=bool(keys))
    note = "Bars are 95% intervals" + (" of one seed; points are means." if len(dataset.seeds) > 1 else ".")
    if len(lines) > MAX_LINES:
        note += f" The first {MAX_LINES} of the {len(lines)} lines are drawn."
    return Panel("Bias against vocab_size" + by_keys(keys), note, chart)


def bias_panels(job: Job) -> list[Panel]:
    panels = []
    for name, estimate in read_estimates(job.run.folder).items():
        main = estimate.fits.row(0, named=True)
        used = estimate.rules.filter("used")
        panels.append(
            Panel(f"{_TITLE}, scored by {name}", cards=[_verdict(main)], table=_fits(estimate.fits), width="full")
        )
        if main["estimate"] is not None:
            panels += [_discontinuity(used, main, name), _checks(estimate.fits.drop_nulls("estimate"), name)]
    return panels


def _verdict(fit: dict[str, Any]) -> Card:
    if fit["estimate"] is None:
        return Card("Log probability gained by having a token", "No estimate", note=str(fit["reason"]), tone="bad")
    low, high = (fit["estimate"] + sign * Z_95 * fit["stderr"] for sign in (-1, 1))
    note = f"95% interval {low:.3f} to {high:.3f}, from {count(fit['rules_in'], 'rule')} inside the vocabulary "
    note += f"and {fit['rules_out']:,} outside."
    if fit["approximate"]:
        note += " An approximation: the parents of a Set-BPE rule need not be neighbours in the ids."
    return Card("Log probability gained by having a token", f"{fit['estimate']:.3f} nats", note=note)


def _discontinuity(rules: pl.DataFrame, fit: dict[str, Any], name: str) -> Panel:
    cutoff, traces = fit["cutoff"], []
    for inside, side_name, shade in ((True, "in the vocabulary", figures.BLUE), (False, "out of it", figures.ORANGE)):
        side = rules.filter(pl.col("in_vocabulary") == inside).sort("token")
        bins = (
            side.group_by(bin=pl.int_range(pl.len()) * BINS_A_SIDE // pl.len(), maintain_order=True)
            .agg(x=pl.col("token").mean(), y=pl.col("mean_logprob").mean(), rules=pl.len())
            .to_dict(as_series=False)
        )
        hovers = [f"{y:.3f}, from {count(n, 'rule')}" for y, n in zip(bins["y"], bins["rules"], strict=True)]
        traces.append(figures.points(side_name, bins["x"], bins["y"], hovers, marker={"color": shade, "size": 7}))
        ends = [side["token"][0], cutoff] if inside else [cutoff, side["token"][-1]]
        fitted = [fit["intercept"] + fit["slope"] * (x - cutoff) / 1000 + fit["estimate"] * inside for x in ends]
        traces.append(figures.guide("fit", ends, fitted, line={"color": shade, "width": 2}, showlegend=False))
    line = {"type": "line", "x0": cutoff, "x1": cutoff, "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1.2}}
    chart = figures.plot(traces, figures.axis("token"), figures.axis("mean log probability"), shapes=[line])
    note = "Points are means over bins of rules, and lines the fit. Their gap at the cutoff is the estimate."
    return Panel(f"The jump at the cutoff ({name})", note, chart)


def _checks(fits: pl.DataFrame, name: str) -> Panel:
    kinds = {"main": ("estimate", figures.BLUE), "window": ("other windows", "#56b4e9")}
    kinds["placebo"] = ("placebo cutoffs", figures.GREY)
    rows = fits.with_row_index("row")
    traces = [
        figures.points(
            title,
            part["estimate"].to_list(),
            part["row"].to_list(),
            [f"{estimate:.3f} ± {error:.3f}" for estimate, error in part.select("estimate", "stderr").rows()],
            marker={"color": shade, "size": 8},
            error_x=_intervals(part["stderr"].to_list(), shade),
        )
        for kind, (title, shade) in kinds.items()
        if len(part := rows.filter(kind=kind))
    ]
    names = [
        f"cutoff {cutoff:,}, window {window or 'all'}" for cutoff, window in fits.select("cutoff", "window").rows()
    ]
    x_axis = figures.axis("nats", zeroline=True, zerolinecolor=figures.GREY, rangemode="tozero")
    chart = figures.plot(traces, x_axis, figures.named_axis("", names, range=[len(names) - 0.5, -0.5]))
    note = "With 95% intervals. Other windows should agree with the estimate, and placebos should be near zero."
    return Panel(f"Other windows and placebos ({name})", note, chart)


def _fits(fits: pl.DataFrame) -> Table:
    names = ("kind", "cutoff", "window", "estimate", "stderr", "rules_in", "rules_out", "reason")
    reason = pl.when(pl.col("reason") == pl.col("reason").shift()).then(pl.lit("As above.")).otherwise("reason")
    rows = [
        [kind, cutoff, window, *("–" if x is None else f"{x:.3f}" for x in (nats, error)), inside, outside, why]
        for kind, cutoff, window, nats, error, inside, outside, why in fits.with_columns(reason=reason)
        .select(names)
        .rows()
    ]
    columns = ["fit", "cutoff", "window", "nats", "standard error", "rules inside", "rules outside", ""]
    return Table(columns, rows, ["text", *["number"] * 6, "text"])


def _intervals(standard_errors: list[float], shade: str) -> dict[str, Any]:
    return {"type": "data", "array": [Z_95 * error for error in standard_errors], "color": shade, "thickness": 1.2}
