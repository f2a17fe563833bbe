"""Exported folders in transformers: its newest version among the slow tests, and its lowest among the quick ones."""

import json
from importlib.util import find_spec

import pytest
from tokenizers import AddedToken, normalizers

import tokexp
from support.pretrained import TEXTS, TRAINING, level, like_bert, saved, train_peer
from tokexp.text.export import export_tokenizer

# transformers imports PyTorch where there is one, which takes seconds.
pytestmark = [pytest.mark.slow] if find_spec("torch") else []

ROLES = {"bos": "<bos>", "eos": "<|é nd|>", "pad": "<0>"}
MODELS = [None, "gpt2", "gpt_neox", "qwen2", "llama", "mistral", "bert"]


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def base():
    peer = train_peer(level(add_prefix_space=True), size=300, ignore_merges=True)
    peer.pre_tokenizer, peer.normalizer = level(add_prefix_space=True), normalizers.NFC()
    peer.add_tokens(["  ", AddedToken("<mask>", lstrip=True)])
    return peer


def train(folder, peer=None, **options):
    path = {"path": saved(peer(), folder)} if peer else {}
    return tokexp.train(TRAINING, vocab_size=450, special_tokens=list(ROLES.values()), **ROLES, **path, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"pattern": "o200k", "normalizer": "nfkc"},
        {"tokenizer": "subword", "min_count": 1, "min_frequency": 8, "normalizer": "nfc"},
        {"tokenizer": "unigram", "normalizer": "nfkc"},
        {"tokenizer": "extended", "peer": base},
        {"tokenizer": "pretrained", "peer": like_bert},
    ],
    ids=lambda options: options.get("tokenizer", "byte"),
)
def test_the_folder_gives_the_same_ids_and_roles_beside_any_model(tmp_path, transformers, options):
    tokenizer, folder = train(tmp_path, **options), tmp_path / "model-1.5b"
    folder.mkdir()
    (folder / "special_tokens_map.json").write_text('{"eos_token": "<earlier>"}')
    export_tokenizer(tokenizer, folder)
    ids = tokenizer.encode_batch(TEXTS)
    for model in MODELS:
        if model:
            (folder / "config.json").write_text(json.dumps({"model_type": model}))
        loaded = transformers.AutoTokenizer.from_pretrained(folder)
        assert (loaded(TEXTS)["input_ids"], len(loaded)) == (ids, tokenizer.vocab_size), model
        assert {role: getattr(loaded, f"{role}_token_id") for role in ROLES} == tokenizer.roles
    assert loaded.batch_decode(ids) == tokenizer.decode_batch(ids)
    padded = loaded(["<0><0>", ""], padding=True)
    assert dict(padded) == {"input_ids": [[loaded.pad_token_id] * 2] * 2, "attention_mask": [[1, 1], [0, 0]]}

    loaded.save_pretrained(tmp_path / "checkpoint")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "checkpoint")(TEXTS)["input_ids"] == ids


def test_special_tokens_are_found_in_text_unless_transformers_is_told_to_split_them(tmp_path, transformers, caplog):
    export_tokenizer(tokenizer := train(tmp_path), tmp_path / "new")
    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "new", trust_remote_code=False)
    text = f"a{loaded.eos_token}"
    assert loaded(text)["input_ids"] == [97, tokenizer.eos_id]
    assert loaded(text, split_special_tokens=True)["input_ids"] == tokenizer.encode(text)
    assert "names no such token" not in caplog.text
    export_tokenizer(tokexp.train(TRAINING, vocab_size=300), tmp_path / "new")
    assert "did not set tokenizer.eos or tokenizer.pad" in caplog.text
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "new").eos_token is None
