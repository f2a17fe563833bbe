"""What can be said of settings before any data is read."""

from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.tokenizer.registry import find_atomizer, find_stage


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
