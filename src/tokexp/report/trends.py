"""How the results follow the keys that were swept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tokexp.report import figures
from tokexp.report.answer import shown
from tokexp.report.figures import MAX_LINES
from tokexp.report.panels import Panel, Section
from tokexp.report.results import RATE, Dataset, Setting, Spread, alike
from tokexp.report.view import Figure
from tokexp.report.wording import by_keys, describe, figure, legend_name, sentence, value_of

MAX_LABELLED_CELLS = 120
MAX_NAMED = 4
_FIRST_KEYS = ("vocab_size", "lookahead", "tokenizer")


def trends(dataset: Dataset) -> Section:
    keys = [key for key in dataset.keys if not key.startswith("analysis.")]  # those change no token
    keys.sort(key=lambda key: (*_FIRST_KEYS, key).index(key))
    if len(dataset.settings) < 2 or not keys:
        return Section("What each key changes", [])
    main, *others = dataset.view.trends

    def against(key: str, drawn: Figure) -> Panel | None:
        y_title, metric = f"{dataset.split_name} {drawn.title}{drawn.unit}", f"{dataset.split}/{drawn.metric}"
        return trend(dataset, lambda setting: setting.spread(metric), drawn.title, y_title, key, keys)

    panels = [against(keys[0], main)]
    if len(keys) > 1 and not set(keys[:2]) & set(scattered_keys(dataset)):
        panels.append(_heat_map(dataset, keys))
    panels += [against(key, main) for key in keys[1:]] + [against(keys[0], drawn) for drawn in others]
    named = [it for it in dict.fromkeys([*dataset.goal.metrics, *dataset.directions]) if it != RATE]
    panels += [trend(dataset, partial(Setting.spread, metric=it), it, it, keys[0], keys) for it in named]
    if dataset.split == "test":
        panels.append(_train_against_test(dataset, main.metric, main.title, keys))
    return Section("What each key changes", list(filter(None, panels)), notes=_losses(dataset))


def _losses(dataset: Dataset) -> list[str]:
    lossy = [setting.label for setting in dataset.settings if setting.is_flawed]
    more = f" and {len(lossy) - MAX_NAMED} more" if len(lossy) > MAX_NAMED else ""
    return [
        f"These look better than they are, with {dataset.flaw_label}: {'; '.join(lossy[:MAX_NAMED])}{more}."
    ] * bool(lossy)


def levels(settings: Sequence[Setting], key: str) -> list[Any]:
    """A key's values: numbers in order, anything else in the order of the jobs."""
    in_order = sorted(settings, key=lambda setting: (len(setting.jobs[0].name), setting.jobs[0].name))
    values = [group[0].values[key] for group in alike(in_order, [key])]
    return sorted(filter(_is_number, values)) + [value for value in values if not _is_number(value)]


def scattered_keys(dataset: Dataset) -> list[str]:
    """Those with a new value in most settings, as a search gives them. A line for each value would be one point."""
    most = max(MAX_LINES, len(dataset.settings) // 2)
    return [key for key in dataset.keys if len(alike(dataset.settings, [key])) > most]


def lines_of(settings: Sequence[Setting], keys: Sequence[str]) -> list[list[Setting]]:
    """The settings grouped by `keys`, in the order of their values."""
    order = {key: levels(settings, key) for key in keys}
    groups = alike(settings, keys)
    return sorted(groups, key=lambda group: [order[key].index(group[0].values[key]) for key in keys])


def trend(
    dataset: Dataset, measure: Callable[[Setting], Spread | None], title: str, y_title: str, key: str, keys: list[str]
) -> Panel | None:
    """`measure` against `key`, with a line for each choice of the other `keys`."""
    measured = {setting: spread for setting in dataset.settings if (spread := measure(setting))}
    if not measured:
        return None
    settings = list(measured)
    others, scattered = [other for other in keys if other != key], scattered_keys(dataset)
    line_keys = [other for other in others if other not in scattered]
    mode = "markers" if set(others) & set(scattered) else "lines+markers"
    while len(line_keys) > 1 and len(lines_of(settings, line_keys)) > MAX_LINES:
        line_keys = line_keys[:-1]
    lines, note = lines_of(settings, line_keys), _best_over([it for it in others if it not in line_keys], "point")
    if len(lines) > MAX_LINES:
        note += f" {MAX_LINES} of the {len(lines)} lines are drawn, evenly spaced."
        lines = [lines[round(index * (len(lines) - 1) / (MAX_LINES - 1))] for index in range(MAX_LINES)]

    values = levels(settings, key)
    is_numeric = all(map(_is_number, values))
    traces = []
    for index, line in enumerate(lines):
        best = [group[0] for group in lines_of(line, [key])]  # settings come best first
        places = [setting.values[key] if is_numeric else values.index(setting.values[key]) for setting in best]
        spreads, shade = [measured[setting] for setting in best], figures.colour(index)
        trace = figures.points(
            legend_name(line[0].values, line_keys),
            places,
            [spread.mean for spread in spreads],
            [figures.hover(setting.label, f"{title}: {shown(measured[setting])}") for setting in best],
            error_y=figures.error_bars(spreads, shade if is_numeric else figures.INK),
            marker={"color": shade},
        )
        traces.append(trace | {"mode": mode} if is_numeric else _as_bars(trace))
    x_axis = (
        figures.value_axis(key, values)
        if is_numeric
        else figures.named_axis(key, [value_of(key, value) for value in values])
    )
    heading = f"{sentence(title)} against {key}" + by_keys(line_keys)
    return Panel(heading, note, figures.plot(traces, x_axis, figures.axis(y_title), showlegend=bool(line_keys)))


def _as_bars(trace: figures.Trace) -> figures.Trace:
    return {key: value for key, value in trace.items() if key != "mode"} | {"type": "bar"}


def _heat_map(dataset: Dataset, keys: list[str]) -> Panel:
    x_key, y_key, *rest = keys
    columns, rows = levels(dataset.settings, x_key), levels(dataset.settings, y_key)
    cells: list[list[Setting | None]] = [[None] * len(columns) for _ in rows]
    for setting in reversed(dataset.settings):
        cells[rows.index(setting.values[y_key])][columns.index(setting.values[x_key])] = setting
    trace = {
        "type": "heatmap",
        "z": [[cell and cell.rate.mean for cell in row] for row in cells],
        "hovertext": [[cell and figures.hover(cell.label, shown(cell.rate)) for cell in row] for row in cells],
        **{"hoverinfo": "text", "hoverongaps": False, "xgap": 2, "ygap": 2},
        **{"colorscale": figures.HEAT, "reversescale": True, "colorbar": {"thickness": 10, "outlinewidth": 0}},
    }
    note = f"{dataset.rate_name.capitalize()}; darker is fewer. {_best_over(rest, 'cell')}"
    if len(rows) * len(columns) <= MAX_LABELLED_CELLS:
        labels = [[figure(cell.rate.mean) + "*" * cell.is_flawed if cell else "" for cell in row] for row in cells]
        note += f" A star marks {dataset.flaw_label}." * any(cell.is_flawed for row in cells for cell in row if cell)
        trace |= {"text": labels, "texttemplate": "%{text}", "textfont": {"color": figures.INK}}
    x_axis, y_axis = (
        figures.named_axis(key, [value_of(key, value) for value in values])
        for key, values in ((x_key, columns), (y_key, rows))
    )
    return Panel(f"Heat map of {y_key} × {x_key}", note, figures.plot([trace], x_axis, y_axis))


def _train_against_test(dataset: Dataset, name: str, title: str, keys: list[str]) -> Panel | None:
    pairs: dict[Setting, tuple[Spread, Spread]] = {}
    for setting in dataset.settings:
        if (train := setting.spread(f"train/{name}")) and (test := setting.spread(f"test/{name}")):
            pairs[setting] = train, test
    if not pairs:
        return None
    colour_keys = [
        key for key in sorted(keys, key=lambda key: key != "tokenizer") if len(levels(list(pairs), key)) <= MAX_LINES
    ][:1]
    means = [spread.mean for pair in pairs.values() for spread in pair]
    ends = [min(means) * 0.97, max(means) * 1.03]
    traces = [figures.guide("equal", ends, ends)]
    for index, line in enumerate(lines_of(list(pairs), colour_keys)):
        trains, tests = zip(*(pairs[setting] for setting in line), strict=True)
        hovers = [figures.hover(s.label, f"train {shown(pairs[s][0])}, held-out {shown(pairs[s][1])}") for s in line]
        shade = figures.colour(index)
        traces.append(
            figures.points(
                describe(line[0].values, colour_keys) or "settings",
                [train.mean for train in trains],
                [test.mean for test in tests],
                hovers,
                marker={"color": shade, "size": 8},
                error_x=figures.error_bars(trains, shade),
                error_y=figures.error_bars(tests, shade),
            )
        )
    chart = figures.plot(traces, figures.axis(f"training {title}"), figures.axis(f"held-out {title}"))
    return Panel("Train against held-out", "Below the line, merges fit the training data better than new data.", chart)


def _best_over(keys: Sequence[str], mark: str) -> str:
    return f"Each {mark} is the best setting over {', '.join(keys)}." if keys else ""


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
