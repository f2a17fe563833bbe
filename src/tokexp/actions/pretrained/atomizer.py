"""FAST's vocabulary is a tokenizer of text, so the atomizer that text registers reads, cuts and stores it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import cast

from pydantic import BaseModel, Field, ValidationError

from tokexp import registry
from tokexp.actions.corpus import Cells
from tokexp.actions.options import DctOptions
from tokexp.actions.pretrained.options import ProcessorOptions
from tokexp.actions.pretrained.tokenizer import CODE_POINTS, CodePointTokenizer, TextTokenizer
from tokexp.bundle import Bundle
from tokexp.errors import InputError, import_extra
from tokexp.merges import MergeTable
from tokexp.settings import Settings
from tokexp.stages.base import Atomized
from tokexp.stages.imported import ImportedRules
from tokexp.tokenizer.base import Atomizer

_CONFIG = "processor_config.json"
_FIX = "For actions, give the folder of a saved FAST processor, such as physical-intelligence/fast."
_TEXT: Atomizer = registry.find("atomizer", "pretrained")


class _Recipe(BaseModel):
    scale: float = Field(gt=0, allow_inf_nan=False)
    min_token: int = Field(le=0, gt=-CODE_POINTS)  # the level that code point 0 stands for


def _for_text(settings: Settings) -> Settings:
    """Without the keys of text, such as special tokens."""
    own = settings.tokenizer.model_dump(include={"path", *type(settings.tokenizer).model_fields})
    return settings.model_copy(update={"tokenizer": type(settings.tokenizer)(**own)})


def _files(settings: Settings) -> dict[str, list[Path]]:
    source, files = str(ProcessorOptions.of(settings).path), _TEXT.files(settings)["tokenizer.path"]
    config = files[0].with_name(_CONFIG)
    if not config.is_file():
        if Path(source).expanduser().exists():
            raise InputError(f"tokenizer.path={source} has no {_CONFIG}. {_FIX}")
        hub = import_extra("huggingface_hub", "hub", f"tokenizer.path={source}")
        try:
            config = Path(hub.hf_hub_download(source, _CONFIG))
        except Exception as error:  # the client lets its HTTP library's errors through
            raise InputError(f"The Hub gave no {_CONFIG} of {source} ({type(error).__name__}). {_FIX}") from error
    return {"tokenizer.path": [*files, config]}


def _read_recipe(settings: Settings) -> _Recipe:
    path = _files(settings)["tokenizer.path"][-1]
    try:
        recipe = _Recipe.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the whole file"
        raise InputError(f"{path} does not hold FAST's recipe ({place}: {first['msg']}). {_FIX}") from None
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} ({error}). {_FIX}") from error
    if not math.isclose(DctOptions.of(settings).spacing * recipe.scale, 1):
        raise InputError(f"The vocabulary of {path.parent} has its own scale. Set quantizer.scale={recipe.scale:g}.")
    return recipe


def _atomize(cells: Cells, settings: Settings) -> Atomized[ImportedRules]:
    recipe, text = _read_recipe(settings), _TEXT.atomize(None, _for_text(settings))
    if not text.material.size:  # only another library could run it
        raise InputError(f"{ProcessorOptions.of(settings).path} holds no byte-level BPE. {_FIX}")
    return replace(text, alphabet=Bundle.nest(text=text.alphabet, recipe=Bundle(recipe.model_dump())))


def _build(alphabet: Bundle, merges: MergeTable) -> CodePointTokenizer:
    try:
        recipe, text = _Recipe.model_validate(alphabet.values["recipe"]), alphabet.part("text")
    except (ValidationError, KeyError) as error:
        raise InputError("The pretrained recipe is damaged. Restore the run folder from a copy.") from error
    return CodePointTokenizer(alphabet, cast(TextTokenizer, _TEXT.build(text, merges)), recipe.min_token)


def _check(settings: Settings) -> None:
    _read_recipe(settings)


ATOMIZER = Atomizer(_atomize, _build, check=_check, material=ImportedRules, files=_files)
