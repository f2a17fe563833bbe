"""What to say of a grid before it runs, and the order in which to run it."""

import json
import logging
from collections.abc import Sequence

from tokexp.pipeline.checks import check_settings, ignores, is_prefix_stable, warn_of_idle_keys
from tokexp.pipeline.reuse import training_identity
from tokexp.settings import Settings
from tokexp.settings.flat import reading_values
from tokexp.settings.groups import GROUPS
from tokexp.settings.paths import path_values
from tokexp.store.plan import Plan

log = logging.getLogger(__name__)


def check_grid(grid: Sequence[Settings], swept_keys: Sequence[str]) -> None:
    for settings in grid:
        check_settings(settings)
    warn_of_idle_keys(grid, swept_keys)
    for key in swept_keys:
        blind = {_blind_to(settings, key) for settings in grid if ignores(settings, key)}
        if blind:
            log.warning("%s is swept, but makes no difference to %s.", key, " or ".join(sorted(blind)))


def waves(plan: Plan, numbers: Sequence[int]) -> list[list[int]]:
    """Of the jobs that share a prefix of merges the largest goes in a first wave, so that the others find it cached."""
    leaders: dict[str, int] = {}
    for number in sorted(numbers, key=lambda number: -plan.points[number].settings.training_limit):
        settings = plan.points[number].settings
        reuses = plan.may_use_cache and settings.cache and settings.repeats == 1 and "threads" not in plan.swept_keys
        shared = [training_identity(settings), reading_values(settings), settings.seed, path_values(settings)]
        leaders.setdefault(json.dumps(shared) if reuses and is_prefix_stable(settings) else str(number), number)
    first = set(leaders.values())
    return [wave for wave in (sorted(first), sorted(set(numbers) - first)) if wave]


def _blind_to(settings: Settings, key: str) -> str:
    """The choice that makes the key idle."""
    group = "tokenizer" if key == "lookahead" else key.partition(".")[0]
    if group not in GROUPS:
        return f"measures=[{','.join(settings.measures)}]"
    if group == "encoder" and settings.encoder.name == "search":
        group = "quantizer"  # which says what a search reads
    group = next(one for one in (group, "quantizer", "data") if one != key and not ignores(settings, one))
    return f"{group}={getattr(settings, group).choice}"
