"""Rate against distortion: the tokens that each quantizer, family and encoder needs at each error."""

from tokexp.report import figures
from tokexp.report.answer import shown
from tokexp.report.panels import Panel, Section
from tokexp.report.results import Dataset, Setting
from tokexp.report.trends import levels, lines_of, scattered_keys
from tokexp.report.wording import describe, value_of

MAX_CURVES = 40
# These move a point along its curve.
_KNOBS = ("quantizer.tolerance", "quantizer.max_error", "quantizer.scale", "quantizer.tokens", "encoder.token_cost")
_GROUPS = ("quantizer", "tokenizer", "encoder")
_NAMED = (*_GROUPS, "experiment")  # their values speak for themselves
_FAST = ("fast", "flat_bpe", "merges")


def rate_distortion(dataset: Dataset) -> Section:
    if not any(key.startswith(("quantizer", "encoder", "experiment")) for key in dataset.keys):
        return Section("Rate and distortion", [])
    is_whole = all(setting.spread(f"{dataset.split}/whole_tokens_per_step") for setting in dataset.settings)
    prefix = f"{dataset.split}/{'whole_' if is_whole else ''}"
    keys = [key for key in dataset.keys if key not in (*_KNOBS, *scattered_keys(dataset))]
    curves = lines_of(dataset.settings, keys)
    notes = ["Lower and further left is better. Errors are in normalised units. A click on a name hides its curve."]
    if is_whole:
        notes.append("Only whole chunks count here, as in comparisons with FAST.")
    if len(curves) > MAX_CURVES:
        notes.append(f"Of {len(curves)} curves, the {MAX_CURVES} that reach the fewest tokens are drawn, FAST first.")
        curves = sorted(curves, key=lambda curve: (not _is_fast(curve[0]), curve[0].rate.mean))[:MAX_CURVES]
    panels = [
        _panel(dataset, curves, keys, prefix, metric, title)
        for metric, title in (("rmse", "RMSE"), ("max_error", "largest error"))
    ]
    return Section("Rate and distortion", panels, notes=notes)


def _is_fast(setting: Setting) -> bool:
    return tuple(setting.values[group] for group in _GROUPS) == _FAST


def _panel(
    dataset: Dataset, curves: list[list[Setting]], keys: list[str], prefix: str, metric: str, title: str
) -> Panel:
    """Colour follows the first key, and the dash all the others."""
    firsts = levels(dataset.settings, keys[0]) if keys else []
    styles = [describe(line[0].values, keys[1:]) for line in lines_of(dataset.settings, keys[1:])]
    traces, mode = [], "markers" if set(scattered_keys(dataset)) - set(_KNOBS) else "lines+markers"
    for curve in curves:
        measured = [(s.spread(prefix + metric), s.spread(f"{prefix}tokens_per_step"), s) for s in curve]
        marks = sorted(((x, y, s) for x, y, s in measured if x and y), key=lambda mark: mark[0].mean)
        values = curve[0].values
        name = " · ".join(value_of(key, values[key]) if key in _NAMED else describe(values, [key]) for key in keys)
        style = styles.index(describe(values, keys[1:]))
        shade = figures.colour(firsts.index(values[keys[0]]) if keys else 0)
        line = {"color": shade, "dash": figures.DASHES[style % len(figures.DASHES)], "width": 1.6}
        if _is_fast(curve[0]):
            name = f"FAST (reference) {describe(values, [key for key in keys if key not in _NAMED])}".strip()
            line = {"color": figures.INK, "width": 3}
        traces.append(
            figures.points(
                name,
                [x.mean for x, _, _ in marks],
                [y.mean for _, y, _ in marks],
                [figures.hover(s.label, f"{title}: {shown(x)}", f"tokens per step: {shown(y)}") for x, y, s in marks],
                mode=mode,
                line=line,
                marker={"symbol": style % 5, "size": 7},
                error_y=figures.error_bars([y for _, y, _ in marks], str(line["color"])),
            )
        )
    chart = figures.plot(
        traces,
        figures.value_axis(title, [x for trace in traces for x in trace["x"]]),
        figures.value_axis(dataset.rate_name, [y for trace in traces for y in trace["y"]]),
        height=460,
        showlegend=bool(keys),
        legend={"x": 1.01, "y": 1},
    )
    return Panel(f"Tokens against {title}, by recipe", figure=chart, width="full" if len(curves) > 3 else "half")
