"""The atomizers and stages that a family's YAML file may name, with their types."""

from tokexp import registry
from tokexp.stages.base import Stage
from tokexp.tokenizer.base import Atomizer


def find_atomizer(name: str) -> Atomizer:
    atomizer: Atomizer = registry.find("atomizer", name)
    return atomizer


def find_stage(name: str) -> Stage:
    stage: Stage = registry.find("stage", name)
    return stage
