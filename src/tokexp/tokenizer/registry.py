"""The atomizers and stages that a family's YAML file may name. Each is imported when first used."""

import pkgutil
from typing import Any

from tokexp.errors import InputError, suggest
from tokexp.stages.base import Stage
from tokexp.tokenizer.base import Atomizer

ATOMIZERS = {
    "set": "tokexp.actions.families.set_bpe:ATOMIZER",
    "flat": "tokexp.actions.families.flat:ATOMIZER",
    "bytes": "tokexp.text.families.byte:ATOMIZER",
    "characters": "tokexp.text.families.subword:CHARACTERS",
    "words": "tokexp.text.families.subword:WORDS",
    "pretrained": "tokexp.text.pretrained:ATOMIZER",
}

STAGES = {
    "spatial": "tokexp.actions.families.set_stages:SPATIAL",
    "temporal": "tokexp.actions.families.set_stages:TEMPORAL",
    "adjacent": "tokexp.stages.adjacent:ADJACENT",
    "rollout": "tokexp.stages.adjacent:ROLLOUT",
    "phrases": "tokexp.text.families.phrases:PHRASES",
    "imported": "tokexp.text.pretrained.stage:IMPORTED",
}


def find_atomizer(name: str) -> Atomizer:
    atomizer: Atomizer = _find("atomizer", name, ATOMIZERS)
    return atomizer


def find_stage(name: str) -> Stage:
    stage: Stage = _find("stage", name, STAGES)
    return stage


def _find(kind: str, name: str, table: dict[str, str]) -> Any:
    # Names come from configs and run folders, so only these tables decide what gets imported.
    if name not in table:
        raise InputError(f"There is no {kind} {name!r}. {suggest(name, table)}")
    return pkgutil.resolve_name(table[name])
