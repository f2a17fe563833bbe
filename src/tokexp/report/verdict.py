"""Which setting won, in the words that the terminal, the page and the W&B Report share."""

import math

from tokexp.errors import suggest
from tokexp.report.pairing import paired_error
from tokexp.report.panels import Card
from tokexp.report.results import RATE, Dataset, Setting, Spread
from tokexp.report.wording import count, figure, first_of, metrics_by_warning, percent, sentence
from tokexp.settings.goal import Objective

STANDARD_ERRORS = 2  # a smaller lead is a tie
MAX_NAMED = 3
_NO_PROBE = (
    "The fewest tokens need not train best: measures=[probe] ranks by what a small model learns, "
    "and objective=min:METRIC by any metric."
)


def shown(spread: Spread | None) -> str:
    return figure(spread.mean, spread.deviation) if spread else figure(None)


def verdict(dataset: Dataset) -> list[Card]:
    """The winner, or why there is none. Two objectives have a winner each: the ends of their front."""
    if unknown := unknown_metrics(dataset):
        return [Card("No winner", "unknown metric", note=f"{unknown} `tokexp report` can rank anew.", tone="bad")]
    if not dataset.contenders:
        return [_no_winner(dataset)]
    return [_winner(dataset, objective) for objective in dataset.goal.objectives]


def verdict_notes(dataset: Dataset) -> list[str]:
    notes = []
    if len(dataset.goal.objectives) > 1 and dataset.contenders:
        titles = " and ".join(dataset.title_of(one.metric) for one in dataset.goal.objectives)
        notes.append(f"The front of {titles} has {count(len(dataset.front), 'setting')}, which rank first.")
    if dataset.chosen_goal is None and len(dataset.stored_goals) > 1:
        notes.append("The runs name different objectives or constraints, and the first run's apply.")
    for metric in dataset.goal.metrics:
        if 0 < (lacking := sum(not setting.spread(metric) for setting in dataset.settings)) < len(dataset.settings):
            notes.append(f"{metric} is missing for {count(lacking, 'setting')}, which cannot win.")
    if dataset.goal.objectives[0].metric == RATE and len(dataset.settings) > 1:
        notes.append(_NO_PROBE)
    return notes


def unknown_metrics(dataset: Dataset) -> str:
    """A sentence for each metric of the goal that no job has."""
    known = {name for job in dataset.jobs for name in job.run.metrics if job.number(name) is not None}
    return " ".join(
        f"No job has a number for {metric}. {_hint(metric, known)}"
        for metric in dataset.goal.metrics
        if metric != RATE and metric not in known
    )


def ties(dataset: Dataset, best: Setting, objective: Objective) -> list[Setting]:
    """The other contenders over which `best` has no lead beyond the noise."""
    return [
        rival
        for rival in dataset.contenders
        if rival is not best
        and rival.loss(objective) - best.loss(objective) <= STANDARD_ERRORS * _noise(best, rival, objective.metric)
    ]


def _noise(first: Setting, second: Setting, metric: str) -> float:
    """The standard error of a lead. A seed picks the held-out data, so results are compared seed by seed."""
    ours, theirs = first.spread(metric), second.spread(metric)
    assert ours is not None and theirs is not None
    by_unit = paired_error(first, second, metric) if ours.stderr and theirs.stderr else None
    own_errors = math.hypot(ours.stderr or 0, theirs.stderr or 0) if by_unit is None else by_unit
    leads = _leads(first, second, metric)
    if len(leads) > 1 and (paired := Spread.of(leads)):
        return max(own_errors, (paired.deviation or 0) / math.sqrt(len(leads)))
    if by_unit is not None:
        return by_unit
    pairs = ((first, ours), (second, theirs))
    return max(own_errors, math.hypot(*((it.deviation or 0) / math.sqrt(len(one.by_seed)) for one, it in pairs)))


def _leads(first: Setting, second: Setting, metric: str) -> list[float]:
    shared = sorted(first.by_seed.keys() & second.by_seed.keys())
    pairs = ((first.by_seed[seed].number(metric), second.by_seed[seed].number(metric)) for seed in shared)
    return [theirs - ours for ours, theirs in pairs if ours is not None and theirs is not None]


def _winner(dataset: Dataset, objective: Objective) -> Card:
    best, *rivals = sorted(dataset.contenders, key=lambda setting: setting.loss(objective))
    title, constraints = dataset.title_of(objective.metric), dataset.goal.constraints
    if len(dataset.settings) > 1:
        title = f"{_superlative(objective)} {title}"
    elif objective.metric == RATE:
        title = sentence(title)
    notes = []
    if rivals:
        notes.append(_margin(dataset, best, rivals[0], objective))
    if constraints:
        bounds = " and ".join(map(str, constraints))
        kept = sum(not setting.excess(constraints) for setting in dataset.settings)
        others = f", as {kept} of {len(dataset.settings)} settings do" if kept > 1 else ", and no other setting does"
        notes.append(f"It meets {bounds}{others * (len(dataset.settings) > 1)}.")
    if objective.metric == RATE:
        notes.append(f"{shown(best.spread(f'{dataset.split}/tokens'))} tokens in all.")
    beside = [*dataset.leading_metrics, *dataset.errors[:1]]
    notes += [
        f"{sentence(dataset.title_of(metric))}: {shown(best.spread(metric))}."
        for metric in dict.fromkeys(beside)
        if metric != objective.metric
    ]
    notes += [f"It has {dataset.flaw_label}."] * best.is_flawed
    notes += [f"Warning on {first_of(metrics)}: {text}" for text, metrics in metrics_by_warning(best.warnings).items()]
    if passed_over := [
        it for it in dataset.settings if dataset.may_win(it) and it.loss(objective) < best.loss(objective)
    ]:
        notes.append(f"With {dataset.flaw_label}, {first_of([it.label for it in passed_over])} cannot win.")
    return Card(title, shown(best.spread(objective.metric)), best.label, " ".join(notes), "good")


def _superlative(objective: Objective) -> str:
    return "Fewest" if objective.metric == RATE else "Highest" if objective.direction == "max" else "Lowest"


def _margin(dataset: Dataset, best: Setting, second: Setting, objective: Objective) -> str:
    if tied := ties(dataset, best, objective):
        names = "; ".join(setting.label for setting in tied[:MAX_NAMED]) + "; …" * (len(tied) > MAX_NAMED)
        is_exact = all(setting.loss(objective) == best.loss(objective) for setting in tied)
        return f"Tied with {count(len(tied), 'other setting')}{'' if is_exact else ', within the noise'}: {names}."
    lead, base = second.loss(objective) - best.loss(objective), abs(second.loss(objective))
    way = "fewer" if objective.metric == RATE else "higher" if objective.direction == "max" else "lower"
    margin = f"{percent(lead / base) if base else figure(lead)} {way} than the next setting"
    leads = _leads(best, second, objective.metric)
    wins = sum(objective.sign * lead > 0 for lead in leads)
    return margin + (f", and ahead of it on {wins} of {len(leads)} seeds." if len(leads) > 1 else ".")


def _no_winner(dataset: Dataset) -> Card:
    constraints = dataset.goal.constraints
    nearest = min(dataset.settings, key=lambda setting: setting.excess(constraints))
    if not nearest.excess(constraints):
        metrics = " and ".join(one.metric for one in dataset.goal.objectives)
        return Card("No winner", "no figure", note=f"No setting that could win has {metrics}.", tone="bad")
    misses = [f"{figure(nearest.worst(one))} for {one}" for one in constraints if one.excess(nearest.worst(one))]
    note = f"The nearest is {nearest.label}, with {' and '.join(misses)}."
    return Card("No setting meets the constraints", " and ".join(map(str, constraints)), note=note, tone="bad")


def _hint(metric: str, known: set[str]) -> str:
    prefixes = {name.partition("/")[0] for name in known}
    if namesakes := sorted(name for name in known if name.rpartition("/")[2] == metric.rpartition("/")[2]):
        return f"Did you mean {' or '.join(namesakes[:MAX_NAMED])}?"
    if (prefix := metric.partition("/")[0]) == "probe" and prefix not in prefixes:
        return "It needs measures=[probe]."
    hint = suggest(metric, known)
    return hint if hint.endswith("?") else "A run's metrics.json lists them."
