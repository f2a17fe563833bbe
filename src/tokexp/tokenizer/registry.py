"""The atomizers and stages that a family's YAML file may name. Each is imported when first used."""

import pkgutil
from typing import Any

from tokexp.errors import InputError, suggest
from tokexp.stages.base import Stage
from tokexp.tokenizer.base import Atomizer

ATOMIZERS = {
    "set": "tokexp.tokenizer.set_bpe:ATOMIZER",
    "flat": "tokexp.tokenizer.flat:ATOMIZER",
    "bytes": "tokexp.tokenizer.byte:ATOMIZER",
    "characters": "tokexp.tokenizer.subword:CHARACTERS",
    "words": "tokexp.tokenizer.subword:WORDS",
    "pretrained": "tokexp.tokenizer.pretrained:ATOMIZER",
}

STAGES = {
    "spatial": "tokexp.stages.set_bpe:SPATIAL",
    "temporal": "tokexp.stages.set_bpe:TEMPORAL",
    "adjacent": "tokexp.stages.adjacent:ADJACENT",
    "rollout": "tokexp.stages.adjacent:ROLLOUT",
    "phrases": "tokexp.stages.phrases:PHRASES",
    "imported": "tokexp.stages.imported:IMPORTED",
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
