import os
from pathlib import Path

import pytest

from tokexp._native import runtime


@pytest.mark.skipif("TOKEXP_SANITIZED_MODULES" not in os.environ, reason="only for tests/native/check.sh asan")
def test_the_modules_under_test_are_the_sanitized_ones():
    module = Path(runtime.__file__)
    assert module == Path(os.environ["TOKEXP_SANITIZED_MODULES"])
    assert b"__asan_report" in module.read_bytes()
    assert b"__ubsan_handle" in module.read_bytes()
