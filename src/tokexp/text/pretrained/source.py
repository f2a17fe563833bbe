"""Finds the files that tokenizer.path stands for, on disk or on the Hugging Face Hub, and reads them."""

import functools
import logging
import re
from pathlib import Path

from pydantic import ValidationError

from tokexp import limits
from tokexp.errors import InputError, import_extra
from tokexp.text.options import GPT2_PATTERN
from tokexp.text.patterns.names import NAMES, resolve_pattern
from tokexp.text.pretrained.huggingface import read_tokenizer_json, read_vocab_and_merges
from tokexp.text.pretrained.spec import PretrainedFile
from tokexp.text.pretrained.tiktoken import read_tiktoken

logger = logging.getLogger(__name__)

KINDS = "a tokenizer.json, a folder with vocab.json and merges.txt, a .tiktoken file or a model's name on the Hub"
_SUFFIXES = (".json", ".tiktoken")
_PAIR = ("vocab.json", "merges.txt")
_LAYOUTS = (("tokenizer.json",), _PAIR)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def locate(source: str) -> list[Path]:
    """One file, or vocab.json and merges.txt."""
    path = Path(source).expanduser()
    if path.is_file() and path.name in _PAIR and all(path.with_name(name).is_file() for name in _PAIR):
        return [path.with_name(name) for name in _PAIR]
    if path.is_file() and path.suffix.lower() in _SUFFIXES:
        return [path]
    if path.is_dir():
        for names in _LAYOUTS:
            if all((path / name).is_file() for name in names):
                return [path / name for name in names]
    if path.exists():
        raise InputError(f"tokenizer.path={source} is no tokenizer. Give {KINDS}.")
    if not _HUB_NAME.fullmatch(source) or path.suffix.lower() in _SUFFIXES:
        raise InputError(f"tokenizer.path={source} does not exist. Give {KINDS}.")
    return _download(source)


def read_source(source: str, pattern: str | None) -> PretrainedFile:
    """`pattern` is the setting, for the formats that hold none."""
    paths = locate(source)
    size = sum(path.stat().st_size for path in paths)
    limits.require_memory(40 * size, f"Reading {source}", "Check that it is a tokenizer's file.")
    patterns = list(filter(None, [resolve_pattern(pattern)]))
    try:
        texts = [path.read_text(encoding="utf-8-sig") for path in paths]
        if len(paths) == len(_PAIR):
            return read_vocab_and_merges(texts[0], texts[1], patterns)
        if paths[0].suffix.lower() == ".json":
            return read_tokenizer_json(texts[0])
        if pattern == GPT2_PATTERN:
            logger.warning(
                "%s holds no pattern, so GPT-2's is used. Set tokenizer.pattern to its own: %s.", source, NAMES
            )
        return read_tiktoken(texts[0], patterns)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the whole file"
        raise InputError(f"{paths[0]} is not a tokenizer ({place}: {first['msg']}). Give {KINDS}.") from None
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {source} ({error}). Give {KINDS}.") from error
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


@functools.cache  # a job reads and fingerprints the same commit, and a sweep asks the Hub once
def _download(name: str) -> list[Path]:
    hub = import_extra("huggingface_hub", "hub", f"tokenizer.path={name} is no file here, and looking on the Hub")
    failures: list[Exception] = []
    for names in _LAYOUTS:
        try:
            return [Path(hub.hf_hub_download(name, file)) for file in names]
        except Exception as error:  # the client lets its HTTP library's errors through
            failures.append(error)
            if not isinstance(error, hub.errors.EntryNotFoundError):
                break
    cause = " ".join(str(failures[0]).split())[:300]
    raise InputError(
        f"tokenizer.path={name} is no file here, and the Hub gave no tokenizer of that name "
        f"({type(failures[0]).__name__}: {cause}). "
        "Check the name and the network. For a gated model, run `hf auth login`."
    ) from failures[0]
