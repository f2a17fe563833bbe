"""One run's merges: their gains, and those around the cutoff."""

import numpy as np
import polars as pl

from tokexp.analysis.extraction import count_extraction, nearest_rules
from tokexp.report import figures
from tokexp.report.panels import Panel, Table
from tokexp.report.results import Job
from tokexp.report.wording import count, visible

MAX_GAIN_POINTS = 500  # for each stage
MAX_TOKEN_LENGTH = 160


def merge_panels(job: Job, max_rows: int) -> list[Panel]:
    merges, extraction = job.run.merges, job.run.extraction
    if merges.is_empty():
        reason = job.run.metrics.get("analysis/extraction_reason")
        return [Panel("Merges around the cutoff", str(reason))] if reason else []
    panels = [_gains(job, merges.filter(pl.col("gain") > 0)), _stages(job, extraction)]
    return list(filter(None, [*panels, _rules(job, extraction, max_rows)]))


def _gains(job: Job, merges: pl.DataFrame) -> Panel | None:
    """Imported merges have no gains."""
    if merges.is_empty():
        return None
    traces, note = [], "Tokens that each merge saved in training. The band is the window around the cutoff."
    for index, stage in enumerate(merges.partition_by("stage", maintain_order=True)):
        drawn = stage[np.unique(np.linspace(0, len(stage) - 1, MAX_GAIN_POINTS).round().astype(np.int64))]
        line = {"color": figures.colour(index), "width": 1.6}
        x, y = drawn["token"].to_list(), drawn["gain"].to_list()
        hover = "token %{x:,}: gain %{y:,}<extra></extra>"
        traces.append(figures.points(stage["stage"][0], x, y, mode="lines", line=line, hovertemplate=hover))
    if (points := sum(len(trace["x"]) for trace in traces)) < len(merges):
        note += f" {points:,} of {len(merges):,} merges are drawn."
    cutoff, window = job.run.sized_settings.cutoff, job.run.settings.analysis.window
    upright = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    label = {"text": f"cutoff {cutoff:,} ", "textposition": "end", "textangle": 0, "xanchor": "right", "yanchor": "top"}
    shapes = [
        {
            "type": "line",
            "x0": cutoff,
            "x1": cutoff,
            "line": {"width": 1.2},
            "label": label,
            **upright,
            "layer": "above",
        }
    ]
    if window:
        band = {"x0": max(cutoff - window, 0), "x1": cutoff + window, "fillcolor": "#fdf1d6", "line": {"width": 0}}
        shapes.insert(0, {"type": "rect", **band, **upright})
    y_axis = figures.axis("gain", type="log", dtick=1)
    return Panel("Gain by rank", note, figures.plot(traces, figures.axis("token"), y_axis, shapes=shapes))


def _stages(job: Job, extraction: pl.DataFrame) -> Panel | None:
    window = job.run.settings.analysis.window
    if window == 0:
        return None
    counts = count_extraction(extraction)
    stages, outside = ["in the window", "kept by the filter", "out of vocabulary"], counts["oov"]
    totals = [counts["windowed"], counts["filtered"], outside]
    parts = {
        "inside": ([total - outside for total in totals], figures.BLUE),
        "outside": ([outside - counts["unreachable"]] * 3, figures.ORANGE),
        "unreachable": ([counts["unreachable"]] * 3, "#f0c3a0"),
    }
    traces = [
        {"type": "bar", "orientation": "h", "name": name, "x": x, "marker": {"color": shade}, "hoverinfo": "x+name"}
        for name, (x, shade) in parts.items()
    ]
    labels = [
        {"x": total, "y": row, "text": f" {total:,}", "xanchor": "left", "showarrow": False}
        for row, total in enumerate(totals)
    ]
    note = "The filter drops tokens that other rules in the window build on. Unreachable: a parent is out too."
    if job.run.metrics.get("analysis/window_complete") is False:
        note += f" The merges ended before the window did: {count(outside, 'rule')} of {window} past the cutoff."
    if outside in (0, counts["filtered"]):
        note += f" No rule is {'outside' if outside == 0 else 'inside'} the vocabulary."
    x_axis = figures.axis("rules", range=[0, max(totals[0], 1) * 1.12])
    chart = figures.plot(
        traces, x_axis, figures.named_axis("", stages, range=[2.5, -0.5]), barmode="stack", annotations=labels
    )
    chart["layout"]["legend"]["traceorder"] = "normal"
    return Panel("Window → filter → out-of-vocab", note, chart)


def _rules(job: Job, extraction: pl.DataFrame, max_rows: int) -> Panel | None:
    if extraction.is_empty():
        return None
    listed = nearest_rules(extraction, job.run.sized_settings.cutoff, max_rows)
    outcome = (
        pl.when(~pl.col("reachable"))
        .then(pl.lit("out-of-vocab, unreachable"))
        .when("oov")
        .then(pl.lit("out-of-vocab"))
        .when("filtered")
        .then(pl.lit("kept"))
        .otherwise(pl.lit("dropped by the filter"))
    )
    numbers = [name for name in ("left", "right", "offset", "count", "gain") if listed[name].count()]
    rows = [
        (token, visible(text[:MAX_TOKEN_LENGTH] + "…" * (len(text) > MAX_TOKEN_LENGTH)), *rest)
        for token, text, *rest in listed.select("token", "text", outcome, *numbers).rows()
    ]
    note = ""
    if len(listed) < len(extraction):
        note = f"The {len(listed):,} nearest to the cutoff; extraction.parquet holds all {len(extraction):,}."
    styles = ["number", "token", "text", *["number"] * len(numbers)]
    table = Table(["token", "form", "outcome", *numbers], rows, styles, is_searchable=True)
    return Panel("Merges around the cutoff", note, table=table, width="full")
