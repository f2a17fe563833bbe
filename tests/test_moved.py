import importlib

import pytest

from tokexp.moved import MOVED

# The paths that the manual of the first release names.
NAMED = """errors limits files corpus merges bundle settings sources quantizers stages tokenizer analysis store pipeline
api shards export tracking report sweep cli sources.formats quantizers.differences quantizers.quantizer
quantizers.fitting settings.quantizer tokenizer.registry stages.base tokenizer.base tokenizer.sampling"""


@pytest.mark.parametrize("name", NAMED.split())
def test_a_path_that_a_manual_named_is_importable(name):
    assert importlib.import_module(f"tokexp.{name}").__doc__


def test_an_old_path_is_the_very_module_that_took_its_place():
    for old, new in (MOVED | {"tokenizer.pretrained.spec": "text.pretrained.spec"}).items():
        assert importlib.import_module(f"tokexp.{old}") is importlib.import_module(f"tokexp.{new}")
