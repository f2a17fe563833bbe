"""What a policy meets under each setting: the probe beside its references, and the figures that need no model."""

from tokexp.report import figures
from tokexp.report.answer import shown
from tokexp.report.panels import Panel, Section, Table
from tokexp.report.results import Dataset, Setting

MAX_SETTINGS = 24
_ERRORS = {  # with the colour and symbol of each
    "probe/error": ("the probe", figures.BLUE, "circle"),
    "probe/hold_error": ("holding the last action", figures.INK, "line-ns-open"),
    "probe/regression_error": ("regression, with no tokens", figures.ORANGE, "line-ns-open"),
}
_FIGURES = {
    "id_stability": "ids that stay under noise",
    "wrong_id_damage": "damage of one wrong id",
    "stalled_share": "moving chunks that stall",
    "acceleration_ratio": "acceleration over the data's",
}
_SCREEN = (
    "Open-loop error is a screen: it flatters coarse codes, and a policy that stands still can have a low one. "
    "A large pretrained model may rank differently."
)


def learning(dataset: Dataset) -> Section:
    settings = dataset.settings[:MAX_SETTINGS]
    panels = [_references(settings)] if dataset.has_any("probe/error") and settings else []
    if dataset.has_any(f"{dataset.split}/id_stability") and settings:
        panels.append(_without_model(dataset.split, settings))
    notes = [f"The best {MAX_SETTINGS} settings are shown."] if panels and len(dataset.settings) > MAX_SETTINGS else []
    return Section("For a policy", panels, notes=notes)


def _references(settings: list[Setting]) -> Panel:
    traces = []
    for metric, (name, shade, symbol) in _ERRORS.items():
        found = {row: spread for row, setting in enumerate(settings) if (spread := setting.spread(metric))}
        hovers = [figures.hover(settings[row].label, f"{name}: {shown(spread)}") for row, spread in found.items()]
        is_probe = symbol == "circle"
        traces.append(
            figures.points(
                name,
                [spread.mean for spread in found.values()],
                list(found),
                hovers,
                marker={
                    "color": shade,
                    "symbol": symbol,
                    "size": 9 if is_probe else 16,
                    "line": {"width": 2 * (not is_probe)},
                },
                error_x=figures.error_bars(list(found.values()) if is_probe else [], shade),
            )
        )
    x_axis = figures.axis("RMSE of a predicted chunk, in normalised units", rangemode="tozero")
    y_axis = figures.named_axis("", [setting.label for setting in settings], range=[len(settings) - 0.5, -0.5])
    chart = figures.plot(traces, x_axis, y_axis, 100 + 26 * len(settings))
    return Panel("The probe beside two references", _SCREEN, chart, width="full")


def _without_model(split: str, settings: list[Setting]) -> Panel:
    rows = [[one.label, *(shown(one.spread(f"{split}/{metric}")) for metric in _FIGURES)] for one in settings]
    note = (
        "From a small sample of chunks. Small policies tend to learn better where more ids stay under noise of 0.01 "
        "units. The damage is an RMSE. An acceleration well over 1 is a staircase, which a robot feels."
    )
    table = Table(["setting", *_FIGURES.values()], rows, ["setting", *["number"] * len(_FIGURES)])
    return Panel("Figures that need no model", note, table=table, width="full")
