"""Module paths of earlier releases, which stay importable. Each stands for the module that took its place."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_ACTION_READERS = (
    *("arrays", "columns", "csv_file", "demo", "episode_ends", "hdf5", "joining", "keys", "lerobot"),
    *("numpy_files", "recording", "tables", "zarr_store"),
)
# Below `tokexp`. A package's modules move with it.
MOVED = {
    **{f"sources.{name}": f"actions.readers.{name}" for name in _ACTION_READERS},
    **{f"cli.{name}": f"compose.{name}" for name in ("composer", "grid", "hydra_options", "overrides")},
    **{f"tokenizer.{name}": f"actions.families.{name}" for name in ("cells", "flat", "set_bpe")},
    **{f"tokenizer.{name}": f"text.families.{name}" for name in ("byte", "subword")},
    "analysis.action_metrics": "actions.metrics",
    "analysis.text_metrics": "text.metrics",
    "quantizers": "actions.quantizers",
    "settings.compose": "settings.schema",
    "settings.quantizer": "actions.options",
    "settings.tokenizer": "text.options",
    "sources.demo_text": "text.readers.demo",
    "sources.text": "text.readers.documents",
    "sources.text_formats": "text.readers.formats",
    "stages.phrases": "text.families.phrases",
    "stages.set_bpe": "actions.families.set_stages",
    "tokenizer.actions": "actions.tokenizer",
    "tokenizer.actions_search": "actions.search",
    "tokenizer.pretokenizer": "text.patterns.pretokenizer",
    "tokenizer.pretrained": "text.pretrained",
    "tokenizer.spelling": "text.spelling",
    "tokenizer.text": "text.tokenizer",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_name(name) else None

    def exec_module(self, module: ModuleType) -> None:
        # The import system hands out what it finds here afterwards, so there is one copy of each class.
        sys.modules[module.__name__] = importlib.import_module(_new_name(module.__name__))


def _new_name(name: str) -> str:
    if name.startswith("tokexp."):
        for old, new in MOVED.items():
            if f"{name}.".startswith(f"tokexp.{old}."):
                return name.replace(old, new, 1)
    return ""
