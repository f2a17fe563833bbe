"""The page's first section: the verdict, what other settings give up or save, and the ranking."""

from dataclasses import dataclass

from tokexp.report import figures
from tokexp.report.panels import Card, Panel, Section, Table
from tokexp.report.results import RATE, Dataset, Setting, grouped, unbeaten
from tokexp.report.standings import ranked_metrics, standings
from tokexp.report.verdict import shown as shown
from tokexp.report.verdict import verdict, verdict_notes
from tokexp.report.wording import count, figure, percent, sentence, value_of
from tokexp.settings.goal import Objective

MAX_RANKED = 200
# Two runs with one tolerance differ a little in their error. That is no reason to prefer either.
SAME_ERROR = 1.05
_SHORT_REMARK = 90  # characters: three lines
_PALE = "#b4bcc8"
_CHEAPEST = {
    "tokens": "Best at the fewest tokens",
    "vocabulary": "Best at the smallest vocabulary",
    "error": "Best at the smallest error",
    "time": "Fastest to train",
}


@dataclass(frozen=True)
class Cost:
    """What a setting pays for its result."""

    name: str
    objective: Objective


Fronts = dict[Cost, list[Setting]]


def costs(dataset: Dataset) -> list[Cost]:
    first, *others = dataset.goal.objectives
    if others:
        return [Cost("objectives", others[0])]
    error = {"error": dataset.errors[0]} if dataset.errors else {}
    counts = ("tokens", f"tokens_per_{dataset.view.unit}", dataset.view.trends[0].metric)
    if first.metric in (RATE, *(f"{dataset.split}/{name}" for name in counts)):
        metrics = {"vocabulary": "train/vocab_size", **error, "time": "train/seconds"}
    else:
        metrics = {"tokens": RATE, **error, "vocabulary": "train/vocab_size"}
    return [Cost(name, Objective("min", metric)) for name, metric in metrics.items() if metric != first.metric]


def fronts_of(dataset: Dataset) -> Fronts:
    """For each cost that varies, the settings that no other beats in both it and the objective, cheapest first."""
    fronts, objective = {}, dataset.goal.objectives[0]
    allowed = [setting for setting in dataset.settings if dataset.may_win(setting)]
    for cost in costs(dataset):
        prices = {setting.loss(cost.objective) for setting in dataset.settings if setting.spread(cost.objective.metric)}
        front = unbeaten(allowed if cost.name == "error" else dataset.contenders, cost.objective, objective)
        if len(prices) > 1 and front:
            fronts[cost] = front
    return fronts


def answer(dataset: Dataset) -> Section:
    if not dataset.settings:
        return Section("Best settings", [], notes=[f"No job has {dataset.split_name} tokens to compare."])
    notes = [*verdict_notes(dataset), *_caveats(dataset)]
    if len(dataset.settings) == 1:
        return Section("Result", [], [*verdict(dataset), *_facts(dataset, dataset.settings[0])], notes)
    fronts = fronts_of(dataset)
    panels = [_front_panel(dataset, cost, front, len(fronts)) for cost, front in fronts.items()]
    cards = [*verdict(dataset), *_cheapest(dataset, fronts)]
    return Section("Best settings", [*panels, _ranking(dataset, fronts)], cards, notes)


def _cheapest(dataset: Dataset, fronts: Fronts) -> list[Card]:
    best, objective, cards = dataset.settings[0], dataset.goal.objectives[0], []
    for cost, front in ((cost, front) for cost, front in fronts.items() if cost.name in _CHEAPEST):
        price = cost.objective
        least = front[0].loss(price) * (SAME_ERROR if cost.name == "error" else 1)
        cheap = [setting for setting in front if setting.loss(price) <= least] or front[:1]
        cheapest = min(cheap, key=lambda setting: setting.loss(objective))  # among equals, the one that ranks first
        if cheapest.loss(objective) > best.loss(objective):
            if objective.metric == RATE:
                note = f"{percent(cheapest.rate.mean / best.rate.mean - 1)} more tokens. "
            else:
                note = f"The best {dataset.title_of(objective.metric)} is {shown(best.spread(objective.metric))}. "
            note += f"{sentence(dataset.title_of(price.metric))}: {figure(cheapest.loss(price))}"
            note += f" in place of {figure(best.loss(price))}." if best.spread(price.metric) else "."
            cards.append(Card(_CHEAPEST[cost.name], shown(cheapest.spread(objective.metric)), cheapest.label, note))
    return cards


def _facts(dataset: Dataset, only: Setting) -> list[Card]:
    """With one setting there is no trend to draw."""
    cards = []
    for trend in dataset.view.trends:
        note = f"{shown(only.spread(f'train/{trend.metric}'))} in training." if dataset.split == "test" else ""
        cards.append(Card(sentence(trend.title), shown(only.spread(f"{dataset.split}/{trend.metric}")), note=note))
    others = [metric for metric in dataset.directions if metric not in dataset.goal.metrics]
    cards += [Card(metric, shown(only.spread(metric)), note=only.warnings.get(metric, "")) for metric in others]
    prices = [cost.objective.metric for cost in costs(dataset) if cost.name in _CHEAPEST]
    return cards + [Card(sentence(dataset.title_of(it)), shown(only.spread(it))) for it in prices if only.spread(it)]


def _caveats(dataset: Dataset) -> list[str]:
    notes = []
    if dataset.split == "train":
        notes.append("These jobs held out no data, so every figure is from the training split.")
    notes += dataset.view.caveats(dataset)
    if len(dataset.seeds) > 1:
        notes.append(f"Figures are the mean ± the standard deviation over {len(dataset.seeds)} seeds.")
    if own := [metric for metric in ranked_metrics(dataset) if dataset.has_any(f"{metric}_stderr")]:
        notes.append(f"For {' and '.join(own)}, ± is the standard error.")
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
    x, y = cost.objective.metric, dataset.goal.objectives[0].metric
    x_title, y_title = dataset.title_of(x), dataset.title_of(y)
    drawn = {one: (at, up) for one in dataset.settings if (at := one.spread(x)) and (up := one.spread(y))}

    def trace(name: str, settings: list[Setting], shade: str, **options: object) -> figures.Trace:
        places = [drawn[setting] for setting in settings]
        hovers = [
            figures.hover(setting.label, f"{y_title}: {shown(up)}", f"{x_title}: {shown(at)}")
            for setting, (at, up) in zip(settings, places, strict=True)
        ]
        bars = figures.error_bars([up for _, up in places], shade)
        across, upward = [at.mean for at, _ in places], [up.mean for _, up in places]
        return figures.points(name, across, upward, hovers, error_y=bars, **options)

    on_front, line = set(front), {"color": figures.BLUE, "shape": "hv", "width": 1.5}
    others = [setting for setting in drawn if setting not in on_front]
    allowed = [setting for setting in others if dataset.may_win(setting)]
    traces = [
        trace("other settings", [s for s in allowed if not s.is_flawed], _PALE, marker={"color": _PALE, "size": 7}),
        trace("Pareto front", front, figures.BLUE, mode="lines+markers", line=line, marker={"size": 9}),
    ]
    # Unmarked, these would seem to beat the front.
    for name, settings, symbol in (
        (dataset.flaw_label, [setting for setting in allowed if setting.is_flawed], "x"),
        ("breaks a constraint", [setting for setting in others if not dataset.may_win(setting)], "circle-open"),
    ):
        if settings:
            traces.append(trace(name, settings, figures.ORANGE, marker={"color": figures.ORANGE, "symbol": symbol}))
    x_axis = figures.value_axis(x_title, [at.mean for at, _ in drawn.values()])
    return Panel(
        f"{'Tokens' if y == RATE else y_title} against {'tokens' if x == RATE else x_title}",
        figure=figures.plot(traces, x_axis, figures.axis(y_title), height=300, showlegend=True),
        width="third" if count_of_panels == 3 else "half",
    )


def _ranking(dataset: Dataset, fronts: Fronts) -> Panel:
    members = {cost.name: set(front) for cost, front in fronts.items() if cost.name in _CHEAPEST}
    on_any = {setting for front in fronts.values() for setting in front}
    listed = [one for place, one in enumerate(standings(dataset)) if place < MAX_RANKED or one.setting in on_any]
    columns = [("rank", "number", [str(one.rank or "out") for one in listed])]
    columns += [(key, "setting", [value_of(key, one.setting.values[key]) for one in listed]) for key in dataset.keys]
    for metric in ranked_metrics(dataset):
        title = dataset.title_of(metric).partition(" ")[2] if metric == RATE else dataset.title_of(metric)
        columns.append((title, "number", [one.cell(metric) for one in listed]))
    if len(dataset.seeds) > 1:
        columns.append(("seeds", "number", [str(len(one.setting.by_seed)) for one in listed]))
    names = [", ".join(name for name, front in members.items() if one.setting in front) for one in listed]
    columns += [("on the front for", "label", names), ("job", "number", [one.setting.jobs[0].name for one in listed])]
    remarks = ["; ".join(one.remarks) for one in listed]
    if max(map(len, remarks)) > _SHORT_REMARK:  # it needs a width that would push the figures out of sight
        columns.append(("remarks", "prose", remarks))
    else:  # beside the goal's figures, which they are about
        columns.insert(1 + len(dataset.keys) + len(dataset.goal.metrics), ("remarks", "remark", remarks))
    titles, styles, cells = zip(*(column for column in columns if any(column[2])), strict=True)

    note = "A setting is on a Pareto front if no other does better at the same or a lower cost."
    if any(setting.is_flawed for setting in dataset.settings):
        note += f" One with {dataset.flaw_label} competes only for error."
    note += f" {dataset.view.error_note}".rstrip()
    if len(grouped(dataset.jobs, lambda job: job.number("train/threads"))) > 1:
        note += " Times are those of the fastest thread count."
    if len(listed) < len(dataset.settings):
        note += f" Of {len(dataset.settings):,} settings, the best {MAX_RANKED} and those on a front are listed."
    return Panel("Ranking", note, table=Table(titles, list(zip(*cells, strict=True)), styles), width="full")
