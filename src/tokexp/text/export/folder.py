"""A folder for transformers' AutoTokenizer. Other files in it, such as a model's, stay."""

import logging
from pathlib import Path

from tokexp.files import write_json, write_text
from tokexp.text.export.huggingface import as_json, save_json
from tokexp.text.tokenizer import TextTokenizer

logger = logging.getLogger(__name__)

_MODULE = "tokenization_tokexp"
_SOURCE = '''"""The class that auto_map names. It adds nothing, and is loaded only with trust_remote_code=True.

Without an auto_map, transformers 5 gives some models, such as Qwen 2, their own pre-tokenizer and not tokenizer.json's.
"""

from transformers import PreTrainedTokenizerFast


class TokexpTokenizer(PreTrainedTokenizerFast):
    pass
'''


def write_folder(tokenizer: TextTokenizer, folder: Path) -> None:
    file = as_json(tokenizer, added=[*tokenizer.special_tokens.values(), *tokenizer.roles.values()])
    added = {token["id"]: token for token in file["added_tokens"]}
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "auto_map": {"AutoTokenizer": [None, f"{_MODULE}.TokexpTokenizer"]},
        **{f"{role}_token": added[token]["content"] for role, token in tokenizer.roles.items()},
        # With this, transformers ignores an earlier tokenizer's special_tokens_map.json and added_tokens.json.
        "added_tokens_decoder": {token: {key: it[key] for key in it if key != "id"} for token, it in added.items()},
        "add_prefix_space": _has_prefix_space(file["pre_tokenizer"]),  # transformers 4 writes this into the file's
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_json(file, folder / "tokenizer.json")
    write_text(folder / f"{_MODULE}.py", _SOURCE)
    write_json(folder / "tokenizer_config.json", config)
    if unset := [f"tokenizer.{role}" for role in ("eos", "pad") if role not in tokenizer.roles]:
        logger.warning("The run did not set %s, so the export names no such token.", " or ".join(unset))


def _has_prefix_space(step: dict[str, object] | None) -> bool:
    return bool(step and step.get("add_prefix_space"))
