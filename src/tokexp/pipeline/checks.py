"""What can be said of settings before any data is read."""

import logging
from collections.abc import Iterable, Sequence

from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.settings.compose import GROUPS
from tokexp.settings.flat import changed_from_defaults
from tokexp.tokenizer.registry import find_atomizer, find_stage

log = logging.getLogger(__name__)


def check_settings(settings: Settings) -> None:
    if settings.cutoff < 1:
        raise InputError(f"vocab_size={settings.vocab_size} leaves no room beside tokenizer.special_tokens. Raise it.")
    find_atomizer(settings.atomizer).check(settings)
    for stage in settings.tokenizer.stages:
        find_stage(stage).check(settings)


def is_prefix_stable(settings: Settings) -> bool:
    """Whether a smaller vocabulary learns a prefix of a larger one's merges."""
    if settings.analysis.window is None:  # it then keeps all of an imported table, which no cut would
        return False
    return all(find_stage(stage).is_prefix_stable(settings) for stage in settings.tokenizer.stages)


def warn_of_idle_keys(grid: Sequence[Settings], swept_keys: Iterable[str] = ()) -> None:
    """Keys that were set and that no job reads. Say, a tolerance beside a DCT's scale would pass for a bound."""
    changed = {key for settings in grid for key in changed_from_defaults(settings)} - {*GROUPS, *swept_keys}
    if idle := [key for key in sorted(changed) if all(ignores(settings, key) for settings in grid)]:
        log.warning("With this data, family and quantizer, tokexp ignores %s.", ", ".join(idle))


def ignores(settings: Settings, key: str) -> bool:
    """Whether `key` makes no difference to this family, quantizer and kind of data."""
    group = key.partition(".")[0]
    if group in ("quantizer", "encoder") and not settings.data.is_real_valued:
        return True
    if key.startswith("quantizer."):
        return key not in settings.quantizer.reads
    if key.startswith("encoder."):
        return settings.encoder.name != "search" or (key == "encoder.token_cost" and not settings.quantizer.is_dct)
    if key == "lookahead" or key.startswith("tokenizer."):
        readers = [find_atomizer(settings.atomizer).reads, *(find_stage(s).reads for s in settings.tokenizer.stages)]
        return not any(key in reads for reads in readers)
    if key in ("data.chunk", "data.stride"):
        return settings.data.kind == "text"
    return key == "data.unit" and settings.data.name != "text"
