"""The ranking as a table, for the page and for a file."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokexp.report.results import Dataset, Setting, Spread
from tokexp.report.verdict import shown, ties
from tokexp.report.wording import first_of, metrics_by_warning


@dataclass(frozen=True)
class Standing:
    rank: int | None  # None for one that cannot win
    setting: Setting
    figures: Mapping[str, Spread | None]  # by metric
    remarks: list[str]

    def cell(self, metric: str) -> str:
        return shown(self.figures[metric]) + " †" * (metric in self.setting.warnings)


def ranked_metrics(dataset: Dataset) -> list[str]:
    """Those that the goal names come first."""
    parity = ["parity/gini"] * dataset.has_any("parity/worst")
    usual = [f"{dataset.split}/tokens", *parity, "train/vocab_size", *dataset.errors, "train/seconds"]
    return list(dict.fromkeys([*dataset.leading_metrics, *usual, *dataset.directions]))


def standings(dataset: Dataset) -> list[Standing]:
    metrics, (objective, *others) = ranked_metrics(dataset), dataset.goal.objectives
    tied = set(ties(dataset, dataset.contenders[0], objective)) if dataset.contenders and not others else set()
    front = set(dataset.front) if others else set()
    return [
        Standing(
            rank if dataset.may_win(setting) else None,
            setting,
            {metric: setting.spread(metric) for metric in metrics},
            ["tied with the best"] * (setting in tied)
            + ["on the front"] * (setting in front)
            + _faults(dataset, setting),
        )
        for rank, setting in enumerate(dataset.settings, start=1)
    ]


def _faults(dataset: Dataset, setting: Setting) -> list[str]:
    return [
        *(f"breaks {one}" for one in dataset.goal.constraints if one.excess(setting.worst(one))),
        *[dataset.flaw_label] * setting.is_flawed,
        *(f"† {first_of(metrics)}: {text}" for text, metrics in metrics_by_warning(setting.warnings).items()),
    ]
