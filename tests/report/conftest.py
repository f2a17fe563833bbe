import itertools

import pytest

from support.command import run_here, write_walks
from support.report import variant

SMALL = {"threads": 1, "cache": False, "wandb.mode": "disabled"}


@pytest.fixture(scope="session")
def actions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("actions")
    data = {"data": "actions", "data.path": str(write_walks(folder / "walks.npz", episodes=30))}
    return run_here(folder / "0", SMALL | data | {"vocab_size": 300, "analysis.window": 20}, number=0)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    settings = {"data": "demo_text", "vocab_size": 500, "analysis.window": 60, "analysis.bias.scorer": "ngram"}
    return run_here(tmp_path_factory.mktemp("text") / "0", SMALL | settings, number=0)


@pytest.fixture
def job(tmp_path, actions):
    """Makes the next job of a sweep, with so many tokens for each 100 held-out steps or bytes."""
    numbers = itertools.count()

    def make(settings, tokens, metrics=None, like=actions, **provenance):
        sizes = {"test/tokens": tokens, "test/steps": 100, "test/bytes": 100, "test/tokens_per_step": tokens / 100}
        return variant(like, tmp_path / str(next(numbers)), settings, sizes | (metrics or {}), **provenance)

    return make
