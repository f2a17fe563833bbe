import io
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.report import replace
from tokexp.report.answer import Cost, answer, pareto_front
from tokexp.report.bias import bias_panels
from tokexp.report.distortion import rate_distortion
from tokexp.report.merges import merge_panels
from tokexp.report.results import Spread, Study
from tokexp.report.threads import thread_scaling
from tokexp.report.trends import trends
from tokexp.report.wording import figure


def only_dataset(runs):
    (dataset,) = Study(runs).datasets
    return dataset


def panel(panels, title):
    (found,) = [panel for panel in panels if panel.title.startswith(title)]
    return found


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4))))
def test_the_pareto_front_is_what_nothing_beats(pairs):
    settings = [SimpleNamespace(price=Spread(x, None), rate=Spread(y, None), loses_text=False) for x, y in pairs]
    front = pareto_front(settings, Cost("time", "", lambda setting: setting.price))
    unbeaten = [(x, y) for x, y in pairs if not any(a <= x and b <= y and (a, b) != (x, y) for a, b in pairs)]
    assert [(setting.price.mean, setting.rate.mean) for setting in front] == sorted(unbeaten)


def test_seeds_give_a_mean_and_spread_and_threads_do_not_count_twice(job):
    grid = [(2, 0, 1, 100), (2, 0, 2, 100), (2, 1, 1, 120), (4, 0, 1, 90), (4, 1, 1, 140), (8, 1, 1, 200)]
    runs = [job({"lookahead": span, "seed": seed, "threads": team}, tokens) for span, seed, team, tokens in grid]
    section = answer(only_dataset(runs))
    winner = section.cards[0]
    assert (winner.setting, winner.value) == ("lookahead=2", "1.100 ± 0.141")
    assert "4.3% fewer than the next setting, and ahead of it on 1 of 2 seeds" in winner.note
    assert any("Not every seed ran for 1 setting" in note for note in section.notes)


def test_equal_means_tie_despite_float_noise(job):
    grid = [(2, 0, 10), (2, 1, 20), (4, 0, 15), (4, 1, 15)]
    runs = [job({"lookahead": span, "seed": seed}, tokens) for span, seed, tokens in grid]
    assert "Tied with 1 other setting" in answer(only_dataset(runs)).cards[0].note


def test_other_data_is_ranked_apart_and_moved_data_is_not(job):
    runs = [
        job({"data.path": "/a/walks.npz", "lookahead": 2}, 100),
        job({"data.path": "/moved/walks.npz", "lookahead": 4}, 90),
        job({"data.path": "/b/walks.npz", "lookahead": 8}, 10, data_fingerprint={"data.path": "other"}),
        job({"data.path": "/a/walks.npz", "data.holdout": 0.5}, 20),
    ]
    datasets = Study(runs).datasets
    assert [[setting.rate.mean for setting in dataset.settings] for dataset in datasets] == [[0.9, 1], [0.1], [0.2]]
    assert datasets[0].keys == ["lookahead"]
    assert len({dataset.label for dataset in datasets}) == 3


def test_losing_text_does_not_win(job, text):
    runs = [
        job({"tokenizer": "word"}, 10, {"test/unknown_share": 0.4}, text),
        job({"tokenizer": "byte"}, 30, like=text),
    ]
    section = answer(only_dataset(runs))
    assert section.cards[0].setting == "tokenizer=byte"
    assert any("<unk> in 1 setting" in note for note in section.notes)


def test_a_cached_job_is_not_the_fastest(job):
    times = [(2, 120, 1.0), (4, 110, None), (8, 100, 3.0)]
    runs = [job({"lookahead": span}, tokens, {"train/seconds": seconds}) for span, tokens, seconds in times]
    section = answer(only_dataset(runs))
    assert (section.cards[-1].title, section.cards[-1].setting) == ("Fastest to train", "lookahead=2")
    assert panel(section.panels, "Tokens against training").figure["data"][1]["x"] == [1, 3]


def test_panels_follow_the_swept_keys(job):
    grid = [(300, 2, 40), (600, 2, 20), (600, 10, 10)]
    runs = [job({"vocab_size": size, "lookahead": span}, n, {"test/compression": 80 / n}) for size, span, n in grid]
    panels = trends(only_dataset(runs)).panels
    lines = panel(panels, "Compression against vocab_size, by lookahead").figure["data"]
    expected = [("lookahead=2", [300, 600], [2, 4]), ("lookahead=10", [600], [8])]
    assert [(line["name"], line["x"], line["y"]) for line in lines] == expected
    assert panel(panels, "Heat map of lookahead × vocab_size").figure["data"][0]["z"] == [[0.4, 0.2], [None, 0.1]]
    assert not any("lookahead" in panel.title for panel in trends(only_dataset(runs[:2])).panels)
    assert not thread_scaling(only_dataset(runs)).cards


def test_thread_scaling_and_the_check_of_the_merges(job):
    def timed(asked, given, seconds):
        times = {"train/seconds": seconds, "train/seconds_min": seconds / 2, "train/seconds_max": seconds}
        return job({"threads": asked}, 100, times | {"train/threads": given})

    runs = [timed(1, 1, 6.0), timed(2, 2, 4.0), timed(8, 4, 2.0)]
    section = thread_scaling(only_dataset(runs))
    ideal, measured = section.panels[0].figure["data"]
    assert (ideal["y"], measured["x"], measured["y"]) == ([1, 2, 4], [1, 2, 4], [1, 1.5, 3])
    assert measured["error_y"]["array"] == [1, 1.5, 3]
    assert "1 job got fewer threads than asked for." in section.notes
    assert section.cards[0].value == "Yes"

    changed = io.BytesIO()
    runs[2].merges.with_columns(pl.col("left") + (pl.int_range(pl.len()) == 7)).write_parquet(changed)
    replace(runs[2].folder / "merges.parquet", changed.getvalue())
    (card,) = thread_scaling(only_dataset(runs)).cards
    assert card.value == "No"
    assert "Job 2 differs from job 0 after 7 merges" in card.note


def test_rate_distortion_has_a_curve_for_each_recipe_and_marks_fast(job):
    runs = [
        job(
            {"data.chunk": 10, "quantizer": quantizer, "tokenizer": "flat_bpe", "quantizer.tolerance": tolerance},
            100,
            {"test/whole_rmse": tolerance, "test/whole_max_error": 1, "test/whole_tokens_per_step": rate / tolerance},
        )
        for quantizer, rate in (("delta", 1), ("fast", 2))
        for tolerance in (0.5, 0.25)
    ]
    curves = rate_distortion(only_dataset(runs)).panels[0].figure["data"]
    expected = [("delta", [0.25, 0.5], [4, 2]), ("FAST (reference)", [0.25, 0.5], [8, 4])]
    assert [(curve["name"], curve["x"], curve["y"]) for curve in curves] == expected


def test_the_fitted_lines_jump_by_the_estimate(text):
    _, inside, _, outside = panel(bias_panels(Study([text]).jobs[0]), "The jump").figure["data"]
    assert inside["x"][-1] == outside["x"][0] == 500
    assert inside["y"][-1] - outside["y"][0] == pytest.approx(text.metrics["analysis/bias"])


def test_the_stage_counts_are_the_runs_and_a_cut_table_says_so(text):
    panels = merge_panels(Study([text]).jobs[0], max_rows=10)
    bars = [bar["x"] for bar in panel(panels, "Window").figure["data"]]
    counts = [text.metrics[f"analysis/{name}"] for name in ("windowed", "filtered", "oov")]
    assert [sum(parts) for parts in zip(*bars, strict=True)] == counts
    rules = panel(panels, "Merges around")
    assert [row[0] for row in rules.table.rows] == list(range(495, 505))
    assert "holds all 120" in rules.note


@pytest.mark.parametrize(
    ("value", "deviation", "expected"),
    [
        *[(None, None, "–"), (0, None, "0"), (12.0, None, "12"), (1234567.0, None, "1,234,567")],
        *[(3.14159, 0.0123, "3.142 ± 0.012"), (-0.5, None, "-0.5000"), (1.234e-7, None, "1.23e-07")],
    ],
)
def test_figures_keep_four_digits(value, deviation, expected):
    assert figure(value, deviation) == expected
