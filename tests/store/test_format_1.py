"""Run folders that format 1 wrote. Every release must open them whole, so they are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tokexp
from support import command
from tokexp.store.run import Run
from tokexp.store.study import sweep_runs

STORED = Path(__file__).parent / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", ["sweep/1", "compact"])
def test_an_action_tokenizer_gives_the_same_ids_and_values(name):
    tokenizer, expected = tokexp.load(STORED / name), EXPECTED[name]
    assert list(tokenizer.encode(np.array(EXPECTED["actions"]))) == expected["ids"]
    np.testing.assert_allclose(tokenizer.decode(expected["ids"]), expected["decoded"], atol=1e-5)


@pytest.mark.parametrize("name", ["byte", "subword"])
def test_a_text_tokenizer_gives_the_same_ids_and_text(name):
    tokenizer, expected = tokexp.load(STORED / name), EXPECTED[name]
    assert list(tokenizer.encode(EXPECTED["text"])) == expected["ids"]
    assert tokenizer.decode(expected["ids"]) == expected["decoded"]


@pytest.mark.parametrize(("name", "size"), [("sweep/1", 400), ("compact", 300), ("byte", 340), ("subword", 200)])
def test_every_part_of_a_run_opens(name, size):
    run = Run.finished(STORED / name)
    assert run.settings.vocab_size == run.metrics["train/vocab_size"] == len(run.usage) == size
    assert run.usage["test"].sum() == run.metrics["test/tokens"]
    assert run.extraction["token"].is_in(run.merges["token"].implode()).all()
    assert len(run.extraction) and len(run.curve) and run.sample["split"] == "test"


def test_a_sweep_keeps_its_failed_job():
    failed, finished = sweep_runs(STORED / "sweep")
    assert (failed.status, finished.status) == ("failed", "finished") and "283 atoms" in failed.cause


@pytest.mark.slow
def test_the_commands_take_them(tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    command.tokexp("report", "sweep", "compact", "byte", "subword", "--out", "all.html", cwd=copy)
    assert "283 atoms" in (copy / "all.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sweep", "compact", "byte", "subword"])
def test_they_rerun_as_identical(name, tmp_path):
    shutil.copytree(STORED / name, tmp_path / name)
    assert command.tokexp("rerun", name, cwd=tmp_path).stdout.startswith("identical")


@pytest.mark.slow
def test_a_sweep_resumes_with_a_lost_job_and_a_new_one(tmp_path):
    sweep = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    shutil.rmtree(sweep / "1")
    command.tokexp("resume", "sweep", "vocab_size=350", cwd=tmp_path, status=2)  # job 0 fails as it did
    assert [run.status for run in sweep_runs(sweep)] == ["failed", "finished", "finished"]
    stored, redone, added = map(Run.finished, (STORED / "sweep/1", sweep / "1", sweep / "2"))
    assert redone.merges.equals(stored.merges)
    assert redone.metrics["test/tokens"] == stored.metrics["test/tokens"] < added.metrics["test/tokens"]
