import os
from pathlib import Path

import pytest

from tokexp import _native


@pytest.mark.skipif("TOKEXP_SANITIZED_MODULES" not in os.environ, reason="only for tests/native/check.sh asan")
def test_the_module_under_test_is_the_sanitized_one():
    module = Path(_native.__file__)
    assert module == Path(os.environ["TOKEXP_SANITIZED_MODULES"])
    assert b"__asan_report" in module.read_bytes()
    assert b"__ubsan_handle" in module.read_bytes()
