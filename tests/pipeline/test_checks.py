import itertools

import pytest

from tokexp import InputError, registry
from tokexp.compose import make_settings
from tokexp.pipeline.checks import check_settings

STAGES = ["spatial", "temporal", "adjacent", "rollout", "phrases", "imported"]
FITTING = {
    "set": {"spatial", "temporal"},
    "flat": {"adjacent", "rollout"},
    "bytes": {"adjacent", "rollout", "phrases"},
    "characters": {"adjacent", "rollout", "phrases"},
    "words": set(),
    "pretrained": {"imported"},
}


def check(atomizer, stages):
    data = "demo" if atomizer in ("set", "flat") else "demo_text"
    family = {"tokenizer.atomizers": dict.fromkeys(["cells", "text"], atomizer), "tokenizer.stages": stages}
    check_settings(make_settings({"data": data, "lookahead": 4, "tokenizer.path": "gpt2"} | family))


@pytest.mark.parametrize(("atomizer", "stage"), list(itertools.product(FITTING, STAGES)))
def test_a_stage_that_does_not_fit_its_atomizer_is_refused_by_name(atomizer, stage):
    if stage in FITTING[atomizer]:
        check(atomizer, [stage])
    else:
        with pytest.raises(InputError, match=f"stage {stage} cannot work on what the atomizer {atomizer} makes"):
            check(atomizer, [stage])


@pytest.mark.parametrize(
    ("atomizer", "stages", "message"),
    [
        ("flat", ["adjacent", "rollout"], "rollout cannot follow adjacent"),
        ("bytes", ["phrases", "adjacent"], "adjacent cannot follow phrases"),
        ("set", ["temporal", "spatial"], "spatial cannot follow temporal"),
        ("set", ["temporal", "temporal"], "temporal comes twice"),
    ],
)
def test_stages_that_would_learn_merges_again_are_refused(atomizer, stages, message):
    with pytest.raises(InputError, match=message):
        check(atomizer, stages)


def test_every_component_of_our_own_loads():
    assert all(entry.load() is not None for entry in registry.entries())
