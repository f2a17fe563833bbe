import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# As in a job's process. Idle BLAS threads would spin on the cores of the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell's background jobs ignore Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def test_data():
    """The folder of real data: docs/benchmarks.md says what it holds."""
    folder = os.environ.get("TOKEXP_TEST_DATA")
    if not folder:
        pytest.skip("TOKEXP_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache."""
    monkeypatch.setenv("TOKEXP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
