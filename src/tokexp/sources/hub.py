"""hf://datasets/OWNER/NAME[@REVISION][/PATH], through the Hub's own client and cache."""

import functools
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tokexp.errors import InputError, import_extra

logger = logging.getLogger(__name__)

Tags = tuple[tuple[str, str], ...]  # an address with no revision means the first of these tags that has this file

# Of the revisions, only the Hub's own refs may hold a slash that is not written %2F.
_ADDRESS = re.compile(
    r"hf://datasets/(?P<id>[^/@]+/[^/@]+)(@(?P<revision>refs/(convert|pr)/[^/]+|[^/]+))?(/(?P<path>[^/].*))?", re.DOTALL
)
_MEDIA = [
    *(f"{above}{folder}/*" for above in ("", "*/") for folder in ("videos", "images")),
    *(f"*.{suffix}" for suffix in ("mp4", "mkv", "avi", "mov", "webm", "png", "jpg", "jpeg")),
]


@functools.cache  # a job reads and fingerprints the same commit, and a sweep asks the Hub once
def download(address: str, endings: tuple[str, ...], tags: Tags = ()) -> Path:
    """The local counterpart of `address`, which may still be a glob. Below it, only `endings` are fetched."""
    hub = import_extra("huggingface_hub", "hub", f"Reading {address}")
    form = "Write it as hf://datasets/OWNER/NAME, and add @REVISION or /PATH if you need them."
    if not address.startswith("hf://datasets/"):
        raise InputError(f"{address} is not a dataset. {form}")
    if not (parts := _ADDRESS.fullmatch(address.rstrip("/"))):
        raise InputError(f"{address} is not an address on the Hub. {form}")
    path = parts["path"] or ""
    inside = path.replace("**/", "*")  # in the client's patterns, * matches slashes too
    below = f"{inside}/" if inside else ""
    wanted = [f"{below}*{_any_case(ending)}" for ending in endings] + [inside] * bool(inside)
    try:
        folder = hub.snapshot_download(
            parts["id"],
            repo_type="dataset",
            revision=unquote(parts["revision"]) if parts["revision"] else _first_tag(hub, parts["id"], tags),
            allow_patterns=wanted,
            ignore_patterns=[_any_case(pattern) for pattern in _MEDIA],
        )
    except Exception as error:  # the client lets its HTTP library's errors through
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"Cannot download {address} ({type(error).__name__}: {cause}). "
            "Check the name and the network. For a private dataset, run `hf auth login`."
        ) from error
    return Path(folder, path)


def _first_tag(hub: Any, name: str, tags: Tags) -> str | None:
    """By fetching the file, which the client's cache can also answer offline."""
    for tag, file in tags:
        with suppress(hub.errors.RevisionNotFoundError, hub.errors.EntryNotFoundError):
            hub.hf_hub_download(name, file, repo_type="dataset", revision=tag)
            logger.info(f"Reading {name} at its tag {tag}. For another revision, add one such as @main.")
            return tag
    return None


def _any_case(pattern: str) -> str:
    return re.sub(r"[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern.lower())
