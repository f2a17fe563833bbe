"""What more threads gain, and whether they change the merges."""

import statistics

import polars as pl

from tokexp.errors import InputError
from tokexp.report import figures
from tokexp.report.figures import MAX_LINES
from tokexp.report.panels import Card, Panel, Section, Table
from tokexp.report.results import Dataset, Job, Setting, grouped
from tokexp.report.wording import by_keys, count, figure, legend_name
from tokexp.store import layout

Times = dict[float, tuple[float, float, float]]  # by team size: the median, least and most seconds


def thread_scaling(dataset: Dataset) -> Section:
    """A job with cached merges neither took a time nor tested its thread count."""
    trials = [
        jobs
        for setting in dataset.settings
        for jobs in grouped(filter(_was_trained, setting.jobs), lambda job: job.values["seed"])
        if len({job.values["threads"] for job in jobs}) > 1
    ]
    if not trials:
        return Section("Threads", [])
    in_trials = {job for jobs in trials for job in jobs}
    times = {setting: _times([job for job in setting.jobs if job in in_trials]) for setting in dataset.settings}
    times = {setting: by_team for setting, by_team in times.items() if len(by_team) > 1}
    panels = [_speed_up(times, dataset.keys), _table(times)] if times else []
    return Section("Threads", panels, [_same_merges(trials)], _caveats([job for jobs in trials for job in jobs]))


def _was_trained(job: Job) -> bool:
    return bool(job.number("train/seconds") and job.number("train/threads"))


def _times(jobs: list[Job]) -> Times:
    def seconds(team: list[Job], suffix: str) -> list[float]:
        return [job.number(f"train/seconds{suffix}") or job.number("train/seconds") or 0 for job in team]

    times = {
        team[0].number("train/threads") or 0: (
            statistics.median(seconds(team, "")),
            min(seconds(team, "_min")),
            max(seconds(team, "_max")),
        )
        for team in grouped(jobs, lambda job: job.number("train/threads"))
    }
    return dict(sorted(times.items()))


def _speed_up(times: dict[Setting, Times], keys: list[str]) -> Panel:
    teams = sorted({team for by_team in times.values() for team in by_team})
    comparable = [setting for setting in times if teams[0] in times[setting]]
    drawn = sorted(comparable, key=lambda setting: -times[setting][teams[0]][0])[:MAX_LINES]
    traces = [figures.guide("ideal", teams, [team / teams[0] for team in teams])]
    for index, setting in enumerate(drawn):
        by_team, shade = times[setting], figures.colour(index)
        base = by_team[teams[0]][0]
        bars = {
            "array": [base / least - base / median for median, least, _ in by_team.values()],
            "arrayminus": [base / median - base / most for median, _, most in by_team.values()],
            **{"type": "data", "color": shade, "thickness": 1.2, "width": 3},
        }
        traces.append(
            figures.points(
                legend_name(setting.values, keys) or "measured",
                list(by_team),
                [base / median for median, _, _ in by_team.values()],
                [figures.hover(setting.label, f"{team}: {figure(t[0])} s") for team, t in by_team.items()],
                mode="lines+markers",
                marker={"color": shade},
                error_y=bars | {"visible": any(least < most for _, least, most in by_team.values())},
            )
        )
    note = "Of the median training time. Bars reach from the slowest to the fastest of the repeats and seeds."
    if len(drawn) < len(times):
        note += f" Of {len(times)} settings, the {len(drawn)} slowest are drawn."
    x_axis = figures.value_axis("threads that OpenMP gave", teams)
    y_axis = figures.axis(f"speed-up over {count(int(teams[0]), 'thread')}", type=x_axis["type"])
    if x_axis["type"] == "log":
        y_axis |= {"tickvals": [2.0**power for power in range(-4, 11)]}
    return Panel("Thread scaling" + by_keys(keys), note, figures.plot(traces, x_axis, y_axis))


def _table(times: dict[Setting, Times]) -> Panel:
    teams = sorted({team for by_team in times.values() for team in by_team})
    rows = [
        [setting.label, *(figure(by_team[team][0] if team in by_team else None) for team in teams)]
        for setting, by_team in times.items()
    ]
    columns = ["setting", *(count(int(team), "thread") for team in teams)]
    return Panel("Median training seconds", table=Table(columns, rows, ["setting", *["number"] * len(teams)]))


def _same_merges(trials: list[list[Job]]) -> Card:
    title = "Same merges at every thread count"
    try:
        differences = [found for first, *rest in trials for job in rest if (found := _difference(first, job))]
    except (InputError, OSError) as error:
        return Card(title, "Not checked", note=str(error), tone="bad")
    if differences:
        return Card(title, "No", note=f"{differences[0]} {count(len(differences), 'job')} in all.", tone="bad")
    note = f"Compared rule by rule: {count(sum(map(len, trials)), 'job')} in {count(len(trials), 'group')}."
    return Card(title, "Yes", note=note, tone="good")


def _difference(first: Job, second: Job) -> str | None:
    if len({(job.run.folder / layout.MERGES).read_bytes() for job in (first, second)}) == 1:
        return None
    ours, theirs = (job.run.merges.select(pl.all().cast(pl.String)).rows() for job in (first, second))
    if ours == theirs:
        return None
    same = next(
        (row for row, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), min(len(ours), len(theirs))
    )
    return f"Job {second.name} differs from job {first.name} after {count(same, 'merge')};"


def _caveats(jobs: list[Job]) -> list[str]:
    notes = []
    machines = [machine for job in jobs if isinstance(machine := job.run.provenance.get("machine"), dict)]
    cores = [machine["usable_cores"] for machine in machines if isinstance(machine.get("usable_cores"), int)]
    if cores and max(cores) < max(job.number("train/threads") or 0 for job in jobs):
        notes.append(f"The jobs had {count(max(cores), 'core')}, so more threads than that cannot be faster.")
    if len({str(machine.get("processor")) for machine in machines}) > 1:
        notes.append("The jobs ran on different processors.")
    if short := sum((job.values["threads"] or 0) > (job.number("train/threads") or 0) for job in jobs):
        notes.append(f"{count(short, 'job')} got fewer threads than asked for.")
    if all(job.values["repeats"] == 1 for job in jobs):
        notes.append("Each job was timed once; repeats=5 gives steadier figures.")
    return notes
