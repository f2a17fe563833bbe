"""Small tokenizers of other libraries, and tokexp's reading of them."""

import base64
import io
import json

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

import tokexp
from support.peer_files import mixtures

TRAINING = mixtures(150, seed=0)
TEXTS = mixtures(150, seed=1, extra=["<a>", "<a><b>", "a>", "  <mask>\n "])


def level(**options):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | options)


def split(pattern, behavior="isolated"):
    return pre_tokenizers.Split(pattern, behavior)


def train_peer(*splitters, size=600, all_bytes=True, **model):
    peer = tokenizers.Tokenizer(models.BPE(**model))
    peer.pre_tokenizer = pre_tokenizers.Sequence(list(splitters or [level()]))
    alphabet = pre_tokenizers.ByteLevel.alphabet() if all_bytes else []
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, special_tokens=["<|end|>"], show_progress=False
    )
    peer.train_from_iterator(TRAINING, trainer)
    return peer


def like_bert():
    peer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
    peer.normalizer, peer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    peer.decoder = decoders.WordPiece()
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=["[UNK]", "[SEP]"], show_progress=False)
    peer.train_from_iterator(TRAINING, trainer)
    return peer


def write_sentencepiece(path, **options):
    sentencepiece = pytest.importorskip("sentencepiece")
    options |= {"vocab_size": 450, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING), model_writer=(model := io.BytesIO()), **options
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def saved(peer, folder, change=lambda file: None):
    file = json.loads(peer.to_str())
    change(file)
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return folder / "tokenizer.json"


def write_ranks(path, tokens):
    ranks = {token: rank for rank, token in enumerate([*(bytes([value]) for value in range(256)), *tokens])}
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()))
    return ranks


def load(path, vocab_size=None, **options):
    return tokexp.train(["unused"], tokenizer="pretrained", path=path, vocab_size=vocab_size, threads=1, **options)


def from_hub(name):
    """The model's own tokenizer, where the Hub or its cache has it."""
    import huggingface_hub

    try:
        return tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
