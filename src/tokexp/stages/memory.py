"""Roughly what a family's stages need, from the size of their input alone. Each checks its own need when it runs."""

from tokexp.settings import Settings
from tokexp.stages.options import RolloutOptions

_ATOM_BYTES = 20  # its slot, and its places in the lists of pairs or rows
_MERGE_BYTES = 5000  # the rules that are in stock for each merge to come


def training_bytes(atoms: int, settings: Settings) -> int:
    if not settings.tokenizer.stages:
        return 0
    is_rollout = "rollout" in settings.tokenizer.stages  # it has a copy of all for each thread
    copies = 1 + is_rollout * min(RolloutOptions.of(settings).candidates, settings.thread_count)
    return copies * (_ATOM_BYTES * atoms + min(_MERGE_BYTES * settings.training_limit, 2 * _ATOM_BYTES * atoms))
