"""Each test set under each setting."""

from tokexp.analysis.evaluation import SETS
from tokexp.report import figures
from tokexp.report.answer import shown
from tokexp.report.panels import Panel, Section, Table
from tokexp.report.results import Dataset, Setting
from tokexp.report.wording import by_keys, figure, legend_name, sentence

MAX_SETTINGS = 24
MAX_SETS = 256
_LABELLED_SETS = 24  # with more, a cell is too narrow for its figure


def sets_overview(dataset: Dataset) -> Section:
    names, settings = dataset.jobs[0].set_names, dataset.settings[:MAX_SETTINGS]
    if not names or not settings:
        return Section("Test sets", [])
    titles = {it.metric: it.title for it in (*dataset.view.by_set, *dataset.view.errors[:1])}
    titles |= {metric: metric for metric in dataset.directions}
    panels = []
    if dataset.has_any("parity/worst"):
        titles = {"tokens": "tokens for the same content"} | titles
        panels.append(_parity(names, settings))
    panels += [
        _heat_map(dataset, names[:MAX_SETS], settings, metric, title)
        for metric, title in titles.items()
        if any(dataset.has_any(f"{SETS}/{name}/{metric}") for name in names)
    ]
    notes = [f"The best {MAX_SETTINGS} settings are shown."] * (len(dataset.settings) > MAX_SETTINGS)
    notes += [f"The first {MAX_SETS} of the {len(names)} sets are drawn."] * (len(names) > MAX_SETS)
    return Section("Test sets", panels, notes=notes)


def _mean(setting: Setting, name: str, metric: str) -> float | None:
    spread = setting.spread(f"{SETS}/{name}/{metric}")
    return spread.mean if spread else None


def _parity(names: list[str], settings: list[Setting]) -> Panel:
    rows = []
    for setting in settings:
        ordered = sorted(names, key=lambda name: _mean(setting, name, "tokens") or 0)
        gini, worst = (shown(setting.spread(f"parity/{metric}")) for metric in ("gini", "worst"))
        rows.append([setting.label, gini, worst, ordered[-1], ordered[0]])
    columns = ["setting", "Gini coefficient", "most tokens / fewest", "most", "fewest"]
    note = "The sets say the same. If each took as many tokens, the Gini coefficient would be 0 and the ratio 1."
    return Panel(
        "Parity", note, table=Table(columns, rows, ["setting", "number", "number", "text", "text"]), width="full"
    )


def _heat_map(dataset: Dataset, names: list[str], settings: list[Setting], metric: str, title: str) -> Panel:
    values = [[_mean(setting, name, metric) for name in names] for setting in settings]
    hovers = [
        [figures.hover(setting.label, f"{name}: {figure(value)}") for name, value in zip(names, row, strict=True)]
        for setting, row in zip(settings, values, strict=True)
    ]
    trace = {"type": "heatmap", "z": values, "hovertext": hovers, "hoverinfo": "text", "xgap": 1, "ygap": 1}
    trace |= {"colorscale": figures.HEAT, "showscale": len(names) > _LABELLED_SETS}
    if len(names) <= _LABELLED_SETS:
        trace |= {"text": [list(map(figure, row)) for row in values], "texttemplate": "%{text}"}
    labels = [legend_name(setting.values, dataset.keys) or setting.label for setting in settings]
    y_axis = figures.named_axis("", labels, range=[len(labels) - 0.5, -0.5])
    chart = figures.plot([trace], figures.named_axis("", names, side="top"), y_axis, 80 + 26 * len(settings))
    chart["layout"]["margin"]["b"] = 8
    return Panel(
        sentence(title) + " in each set" + by_keys(dataset.keys), "The best setting is on top.", chart, width="full"
    )
