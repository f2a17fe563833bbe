"""How the extraction around the cutoff follows the keys that set it."""

from tokexp.report.answer import shown
from tokexp.report.panels import Panel, Section, Table
from tokexp.report.results import Dataset, Job, Setting, Spread
from tokexp.report.trends import lines_of, trend
from tokexp.report.wording import value_of

_KEYS = ("analysis.window", "analysis.min_count")
_COUNTS = {
    "in the window": "analysis/windowed",
    "kept by the filter": "analysis/filtered",
    "out of vocabulary": "analysis/oov",
    "unreachable": "analysis/unreachable",
}


def window_overview(dataset: Dataset) -> Section:
    swept = [key for key in _KEYS if key in dataset.keys]
    if not (swept and dataset.settings):
        return Section("Around the cutoff", [])
    y_title = "% of the window's in-vocabulary rules"
    panels = [trend(dataset, _survivors, "share that the filter keeps", y_title, key, dataset.keys) for key in swept]
    return Section("Around the cutoff", [*filter(None, panels), _counts(dataset)])


def _survivors(setting: Setting) -> Spread | None:
    """The filter drops only rules in the vocabulary, so the others would dilute its effect."""

    def percentage(job: Job) -> float | None:
        windowed, kept, outside = (job.number(f"analysis/{name}") or 0 for name in ("windowed", "filtered", "oov"))
        return 100 * (kept - outside) / (windowed - outside) if windowed > outside else None

    return Spread.of(map(percentage, setting.by_seed.values()))


def _counts(dataset: Dataset) -> Panel:
    rows = [
        [
            *(value_of(key, setting.values[key]) for key in dataset.keys),
            *(shown(setting.spread(metric)) for metric in _COUNTS.values()),
        ]
        for (setting,) in lines_of(dataset.settings, dataset.keys)
    ]
    styles = [*["setting"] * len(dataset.keys), *["number"] * len(_COUNTS)]
    return Panel("Rules after each stage", table=Table([*dataset.keys, *_COUNTS], rows, styles))
