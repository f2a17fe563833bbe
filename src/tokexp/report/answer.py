"""Which setting won, and what each of the others gives up or saves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tokexp.report import figures
from tokexp.report.panels import Card, Panel, Section, Table
from tokexp.report.results import Dataset, Setting, Spread, grouped
from tokexp.report.wording import count, figure, percent, value_of

MAX_RANKED = 200
# Two runs with one tolerance differ a little in their error. That is no reason to prefer either.
SAME_ERROR = 1.05
_PALE = "#b4bcc8"
_CHEAPEST = {
    "vocabulary": "Best at the smallest vocabulary",
    "error": "Best at the smallest error",
    "time": "Fastest to train",
}


@dataclass(frozen=True)
class Cost:
    """What a setting pays for its tokens. Less is better."""

    name: str
    title: str
    of: Callable[[Setting], Spread | None]


def shown(spread: Spread | None) -> str:
    return figure(spread.mean, spread.deviation) if spread else figure(None)


def costs(dataset: Dataset) -> list[Cost]:
    found = [Cost("vocabulary", "vocabulary size", lambda setting: setting.spread("train/vocab_size"))]
    for error in dataset.view.errors[:1]:
        metric = f"{dataset.split}/{error.metric}"
        if any(job.number(metric) for job in dataset.jobs):
            found.append(Cost("error", error.title, partial(Setting.spread, metric=metric)))
    return [*found, Cost("time", "training seconds", lambda setting: setting.seconds)]


def pareto_front(settings: list[Setting], cost: Cost) -> list[Setting]:
    """The settings that no other beats in tokens or in `cost` without losing in the other, cheapest first."""
    if cost.name != "error":
        settings = [setting for setting in settings if not setting.is_flawed] or settings
    front: list[Setting] = []
    last = (math.inf, math.inf)
    for setting in sorted(filter(cost.of, settings), key=lambda setting: (_mean(cost, setting), setting.rate.mean)):
        place = (_mean(cost, setting), setting.rate.mean)
        if place[1] < last[1] or place == last:
            front.append(setting)
            last = place
    return front


def answer(dataset: Dataset) -> Section:
    if not dataset.settings:
        return Section("Best settings", [], notes=[f"No job has {dataset.split_name} tokens to compare."])
    varied = [cost for cost in costs(dataset) if len({_mean(cost, s) for s in dataset.settings if cost.of(s)}) > 1]
    fronts = {cost: pareto_front(dataset.settings, cost) for cost in varied}
    fronts = {cost: front for cost, front in fronts.items() if front}
    panels = [_front_panel(dataset, cost, front, len(fronts)) for cost, front in fronts.items()]
    if len(dataset.settings) > 1:
        panels.append(_ranking(dataset, fronts))
    title = "Best settings" if len(dataset.settings) > 1 else "Result"
    return Section(title, panels, _cards(dataset, fronts), _caveats(dataset))


def _cards(dataset: Dataset, fronts: dict[Cost, list[Setting]]) -> list[Card]:
    best, *others = dataset.settings
    note = f"{shown(best.spread(f'{dataset.split}/tokens'))} tokens in all."
    if not others:
        return [Card(_sentence(dataset.rate_name), shown(best.rate), best.label, note, "good"), *_facts(dataset, best)]
    note += _margin(best, [other for other in others if other.is_flawed == best.is_flawed])
    note += "".join(f" Its {c.title} is {shown(c.of(best))}." for c in costs(dataset) if c.name == "error")
    cards = [Card(f"Fewest {dataset.rate_name}", shown(best.rate), best.label, note, "good")]
    for cost, front in fronts.items():
        least = _mean(cost, front[0]) * (SAME_ERROR if cost.name == "error" else 1)
        cheap = [setting for setting in front if _mean(cost, setting) <= least] or front[:1]
        cheapest = min(cheap, key=lambda setting: setting.rate.mean)  # among equals, the one that ranks first
        if cheapest.rate.mean > best.rate.mean:
            note = f"{percent(cheapest.rate.mean / best.rate.mean - 1)} more tokens. "
            note += f"{_sentence(cost.title)}: {figure(_mean(cost, cheapest))}"
            note += f" in place of {figure(_mean(cost, best))}." if cost.of(best) else "."
            cards.append(Card(_CHEAPEST[cost.name], shown(cheapest.rate), cheapest.label, note))
    return cards


def _facts(dataset: Dataset, only: Setting) -> list[Card]:
    """With one setting there is no trend to draw."""
    cards = []
    for trend in dataset.view.trends:
        note = f"{shown(only.spread(f'train/{trend.metric}'))} in training." if dataset.split == "test" else ""
        cards.append(Card(_sentence(trend.title), shown(only.spread(f"{dataset.split}/{trend.metric}")), note=note))
    cards += [Card(metric, shown(only.spread(metric))) for metric in dataset.directions]
    return cards + [Card(_sentence(cost.title), shown(cost.of(only))) for cost in costs(dataset) if cost.of(only)]


def _margin(best: Setting, rivals: list[Setting]) -> str:
    if not rivals:
        return ""
    if ties := sum(rival.rate.mean == best.rate.mean for rival in rivals):
        return f" Tied with {count(ties, 'other setting')}."
    second = rivals[0]
    margin = f" {percent(1 - best.rate.mean / second.rate.mean)} fewer than the next setting"
    shared = best.by_seed.keys() & second.by_seed.keys()
    wins = sum((best.by_seed[seed].rate or 0) < (second.by_seed[seed].rate or 0) for seed in shared)
    return margin + (f", and ahead of it on {wins} of {len(shared)} seeds." if len(shared) > 1 else ".")


def _caveats(dataset: Dataset) -> list[str]:
    notes = []
    if dataset.split == "train":
        notes.append("These jobs held out no data, so every figure is from the training split.")
    notes += dataset.view.caveats(dataset)
    if len(dataset.seeds) > 1:
        notes.append(f"Figures are the mean ± the standard deviation over {len(dataset.seeds)} seeds.")
    if partial := sum(setting.by_seed.keys() != dataset.seeds for setting in dataset.settings):
        notes.append(
            f"Not every seed ran for {count(partial, 'setting')}. "
            "A seed picks the held-out data, so those are measured on other data than the rest."
        )
    if untimed := sum(setting.seconds is None for setting in dataset.settings):
        notes.append(
            f"No training time for {count(untimed, 'setting')} with cached merges; cache=false times them all."
        )
    if any(job.run.metrics.get("train/side_by_side") for job in dataset.jobs):
        notes.append("Jobs ran side by side, which may have disturbed their times.")
    return notes


def _front_panel(dataset: Dataset, cost: Cost, front: list[Setting], count_of_panels: int) -> Panel:
    def trace(name: str, settings: list[Setting], shade: str, **options: object) -> figures.Trace:
        hovers = [
            figures.hover(s.label, f"{dataset.rate_name}: {shown(s.rate)}", f"{cost.title}: {shown(cost.of(s))}")
            for s in settings
        ]
        x, rates = [_mean(cost, setting) for setting in settings], [setting.rate for setting in settings]
        bars = figures.error_bars(rates, shade)
        return figures.points(name, x, [rate.mean for rate in rates], hovers, error_y=bars, **options)

    priced, on_front = [setting for setting in dataset.settings if cost.of(setting)], set(front)
    line = {"color": figures.BLUE, "shape": "hv", "width": 1.5}
    others = [setting for setting in priced if setting not in on_front]
    traces = [
        trace("other settings", [s for s in others if not s.is_flawed], _PALE, marker={"color": _PALE, "size": 7}),
        trace("Pareto front", front, figures.BLUE, mode="lines+markers", line=line, marker={"size": 9}),
    ]
    if lossy := [setting for setting in others if setting.is_flawed]:  # unmarked, they would seem to beat the front
        traces.append(trace(dataset.flaw_label, lossy, figures.ORANGE, marker={"color": figures.ORANGE, "symbol": "x"}))
    x_axis = figures.value_axis(cost.title, [_mean(cost, setting) for setting in priced])
    return Panel(
        f"Tokens against {cost.title}",
        figure=figures.plot(traces, x_axis, figures.axis(dataset.rate_name), height=300, showlegend=True),
        width="third" if count_of_panels == 3 else "half",
    )


def _ranking(dataset: Dataset, fronts: dict[Cost, list[Setting]]) -> Panel:
    members = {cost.name: set(front) for cost, front in fronts.items()}
    ranked = [
        (rank, setting, ", ".join(name for name, front in members.items() if setting in front))
        for rank, setting in enumerate(dataset.settings, start=1)
    ]
    listed = [entry for entry in ranked if entry[0] <= MAX_RANKED or entry[2]]
    measures: dict[str, Callable[[Setting], str]] = {
        dataset.rate_name.partition(" ")[2]: lambda setting: shown(setting.rate),
        "tokens": lambda setting: shown(setting.spread(f"{dataset.split}/tokens")),
    }
    for cost in costs(dataset):
        measures[cost.title] = _column(cost.of)
        for error in dataset.view.errors[1:] if cost.name == "error" else ():
            measures[error.title] = _column(partial(Setting.spread, metric=f"{dataset.split}/{error.metric}"))
    measures |= {metric: _column(partial(Setting.spread, metric=metric)) for metric in dataset.directions}
    if len(dataset.seeds) > 1:
        measures["seeds"] = lambda setting: str(len(setting.by_seed))
    rows = [
        [
            rank,
            *(value_of(key, setting.values[key]) for key in dataset.keys),
            *(measure(setting) for measure in measures.values()),
            front_names,
            setting.jobs[0].name,
        ]
        for rank, setting, front_names in listed
    ]
    note = "A setting is on a Pareto front if no other needs fewer tokens at the same or a lower cost."
    if any(setting.is_flawed for setting in dataset.settings):
        note += f" One with {dataset.flaw_label} competes only for error."
    note += f" {dataset.view.error_note}".rstrip()
    if len(grouped(dataset.jobs, lambda job: job.number("train/threads"))) > 1:
        note += " Times are those of the fastest thread count."
    if len(listed) < len(ranked):
        note += f" Of {len(ranked):,} settings, the best {MAX_RANKED} and those on a front are listed."
    columns = ["rank", *dataset.keys, *measures, "on the front for", "job"]
    styles = ["number", *["setting"] * len(dataset.keys), *["number"] * len(measures), "label", "number"]
    return Panel("Ranking", note, table=Table(columns, rows, styles), width="full")


def _column(measure: Callable[[Setting], Spread | None]) -> Callable[[Setting], str]:
    return lambda setting: shown(measure(setting))


def _mean(cost: Cost, setting: Setting) -> float:
    price = cost.of(setting)
    assert price is not None
    return price.mean


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
