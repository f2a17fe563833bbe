import base64
import json
import pickle

import numpy as np
import polars as pl
import pytest
import tiktoken
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

import tokexp
from support import golden
from support.peer_files import CL100K_PATTERN, mixtures, peer_ids
from tokexp.analysis.extraction import count_extraction, extract
from tokexp.bundle import Bundle
from tokexp.compose import make_settings
from tokexp.errors import InputError
from tokexp.pipeline import training
from tokexp.pipeline.data import fingerprint
from tokexp.text.metrics import evaluate_text
from tokexp.text.pretrained import ATOMIZER
from tokexp.text.readers.documents import documents_from

TRAINING = mixtures(150, seed=0)
TEXTS = mixtures(150, seed=1, extra=["<a>", "<a><b>", "a>", "  <mask>\n "])
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
EVERYTHING = 100_000


def level(**options):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | options)


def split(pattern, behavior="isolated"):
    return pre_tokenizers.Split(pattern, behavior)


def train_peer(*splitters, size=600, all_bytes=True, **model):
    peer = tokenizers.Tokenizer(tokenizers.models.BPE(**model))
    peer.pre_tokenizer = pre_tokenizers.Sequence(list(splitters or [level()]))
    alphabet = pre_tokenizers.ByteLevel.alphabet() if all_bytes else []
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, special_tokens=["<|end|>"], show_progress=False
    )
    peer.train_from_iterator(TRAINING, trainer)
    return peer


def saved(peer, folder, change=lambda file: None):
    file = json.loads(peer.to_str())
    change(file)
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return folder / "tokenizer.json"


def load(path, vocab_size=EVERYTHING, **options):
    return tokexp.train(["unused"], tokenizer="pretrained", path=path, vocab_size=vocab_size, threads=1, **options)


def run(path, **keys):
    settings = make_settings({"data": "text", "tokenizer": "pretrained", "tokenizer.path": str(path)} | keys)
    return training.train(training.prepare(documents_from(["unused"]), settings), settings), settings


@pytest.mark.parametrize(
    "splitters",
    [
        [level()],
        [level(add_prefix_space=True)],
        [level(use_regex=False)],
        [split(tokenizers.Regex(LLAMA_PATTERN)), level(use_regex=False)],
        [pre_tokenizers.Digits(individual_digits=True), level()],
        [split(". "), pre_tokenizers.Digits(), level()],
    ],
)
@pytest.mark.parametrize("ignore_merges", [False, True])
def test_ids_are_those_of_tokenizers(tmp_path, splitters, ignore_merges):
    peer = train_peer(*splitters, ignore_merges=ignore_merges)
    added = tokenizers.AddedToken
    peer.add_tokens(
        [added("<a>"), added("<a><b>"), added("a>", normalized=False), added("<mask>", lstrip=True, rstrip=True)]
    )
    path = saved(peer, tmp_path, lambda file: file["model"]["merges"].pop(40))
    peer, tokenizer = tokenizers.Tokenizer.from_file(str(path)), pickle.loads(pickle.dumps(load(path)))
    assert tokenizer.encode_batch(TEXTS) == [tokenizer.encode(text) for text in TEXTS] == peer_ids(peer, TEXTS)
    assert tokenizer.vocab_size == peer.get_vocab_size()
    evaluation = evaluate_text(tokenizer, documents_from(TEXTS), make_settings({"data": "text"}))
    assert evaluation.tally.tokens == sum(map(len, peer_ids(peer, TEXTS)))


def test_merges_in_any_order_and_listed_twice(tmp_path):
    def shuffle(file):
        merges = file["model"]["merges"] * 2
        file["model"]["merges"] = [
            " ".join(merges[index]) for index in np.random.default_rng(0).permutation(len(merges))
        ]

    path = saved(train_peer(level(use_regex=False)), tmp_path, shuffle)
    assert load(path).encode_batch(TEXTS) == peer_ids(tokenizers.Tokenizer.from_file(str(path)), TEXTS)
    with pytest.raises(InputError, match=r"not in the order of its merges\. Set vocab_size=600"):
        load(path, 500)


def test_vocab_size_cuts_as_training_would_have(tmp_path):
    path = saved(train_peer(), tmp_path)
    tokenizer = load(path, 402, special_tokens=["<x>", "<y>"])
    assert tokenizer.encode_batch([*TEXTS, "<x>"]) == peer_ids(train_peer(size=400), [*TEXTS, "<x>"])
    assert (tokenizer.vocab_size, tokenizer.decode([400, 401])) == (402, "<x><y>")
    with pytest.raises(InputError, match="Set vocab_size=257 or more"):
        load(path, 256)
    with pytest.raises(InputError, match="already has the added token"):
        load(path, special_tokens=["<|end|>"])


def test_the_stored_parts_need_no_file_and_describe_the_window(tmp_path):
    peer = train_peer()
    trained, _ = run(saved(peer, tmp_path), vocab_size=400, **{"analysis.window": 20})
    (tmp_path / "tokenizer.json").unlink()
    trained.parts.alphabet.save(tmp_path / "alphabet.npz")
    tokenizer = ATOMIZER.build(Bundle.load(tmp_path / "alphabet.npz"), trained.merges.filter(pl.col("token") < 400))
    assert trained.merges["token"].to_list() == list(range(257, 420))
    assert tokenizer.encode_batch(TEXTS) == peer_ids(train_peer(size=400), TEXTS)
    whole = [token for token in range(400, 420) if peer.id_to_token(token).isascii()]
    assert tokenizer.describe([0, *whole], trained.merges) == ["<|end|>", *map(peer.id_to_token, whole)] and whole


def test_a_byte_that_the_file_lacks_is_an_error_where_tokenizers_would_drop_it(tmp_path):
    peer = train_peer(all_bytes=False)
    tokenizer = load(saved(peer, tmp_path))
    assert (tokenizer.encode_batch(TRAINING), tokenizer.vocab_size) == (peer_ids(peer, TRAINING), peer.get_vocab_size())
    for text in ("a\x07", "<|end|>\x07"):
        with pytest.raises(InputError, match="no token for the byte 0x07"):
            tokenizer.encode(text)


def test_vocab_and_merges_also_as_windows_saves_them(tmp_path):
    peer = train_peer()
    peer.model.save(str(tmp_path))
    texts = [text.replace("<|end|>", "") for text in TEXTS]
    digest = source_digest(str(tmp_path))
    assert load(tmp_path).encode_batch(texts) == peer_ids(peer, texts)
    merges = tmp_path / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert load(tmp_path / "vocab.json").encode_batch(texts) == peer_ids(peer, texts)
    assert source_digest(str(tmp_path)) == source_digest(str(merges)) != digest


def write_ranks(path, tokens):
    ranks = {token: rank for rank, token in enumerate([*(bytes([value]) for value in range(256)), *tokens])}
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()))
    return ranks


@given(st.lists(st.text("ab", min_size=2, max_size=5), unique=True), st.lists(st.text("ab", max_size=50), max_size=20))
def test_any_ranking_of_byte_strings_gives_the_ids_of_tiktoken(tmp_path_factory, tokens, texts):
    path = tmp_path_factory.mktemp("ranks") / "any.tiktoken"
    ranks = write_ranks(path, map(str.encode, tokens))
    encoding = tiktoken.Encoding("any", pat_str=".+", mergeable_ranks=ranks, special_tokens={})
    texts += tokens
    assert load(path, pattern=None).encode_batch(texts) == [encoding.encode_ordinary(text) for text in texts]


def test_a_tiktoken_file_takes_its_pattern_from_the_settings(tmp_path, caplog):
    path = tmp_path / "RANKS.TIKTOKEN"
    ranks = write_ranks(path, tokexp.train(TRAINING, vocab_size=600, pattern=CL100K_PATTERN).token_bytes()[256:])
    encoding = tiktoken.Encoding("cl", pat_str=CL100K_PATTERN, mergeable_ranks=ranks, special_tokens={})
    assert load(path, pattern=CL100K_PATTERN).encode_batch(TEXTS) == [encoding.encode_ordinary(text) for text in TEXTS]
    assert "holds no pattern" not in caplog.text
    load(path)
    assert "holds no pattern" in caplog.text


def steps(*before, **last):
    return {"type": "Sequence", "pretokenizers": [*before, {"type": "ByteLevel", "add_prefix_space": False} | last]}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.type", "WordPiece", "WordPiece, not BPE"),
        ("model.dropout", 0.1, "dropout=0.1"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.continuing_subword_prefix", "##", "continuing_subword_prefix"),
        ("model.merges", ["a b c"], "Merge 1, 'a b c', is not two tokens"),
        ("model.merges", [["q", "q"]], "the vocabulary lacks"),
        ("model.vocab", {"a": 1, "b": 1}, "share the id 1"),
        ("model.vocab", {"a": 10**12}, "outside 0 to"),
        ("model.vocab", [], "is not a tokenizer"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFC"}]}, "the normalizer NFC"),
        ("truncation", {"max_length": 5}, "truncation"),
        ("padding", {"strategy": "BatchLongest"}, "padding"),
        ("pre_tokenizer", {"type": "Metaspace"}, "does not end in ByteLevel; the pre_tokenizer Metaspace"),
        ("pre_tokenizer", steps({"type": "Split", "behavior": "Removed"}), "Split with the behavior Removed"),
        ("pre_tokenizer", steps({"type": "Digits"}, add_prefix_space=True), "add_prefix_space after another"),
        (
            "pre_tokenizer",
            steps({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "^a"}}),
            "engines differ",
        ),
        ("added_tokens", [{"id": 600, "content": "<x>", "single_word": True}], "single_word"),
        ("added_tokens", [{"id": 700, "content": "<x>"}], "tokenizers gives it 600"),
        ("added_tokens", [{"id": 600, "content": " x", "rstrip": True}], "lstrip or rstrip"),
    ],
)
def test_features_that_cannot_be_reproduced_are_refused_by_name(tmp_path, key, value, message):
    def change(file):
        (file["model"] if key.startswith("model.") else file)[key.removeprefix("model.")] = value

    with pytest.raises(InputError, match=f"tokenizer.json.*{message}"):
        load(saved(train_peer(), tmp_path, change))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", None, "does not exist"),
        ("a.json", b"", "is not a tokenizer"),
        ("a.json", b'{"model": {"vocab": {"a"', "is not a tokenizer"),
        ("a.json", b"[" * 100_000, "is not a tokenizer"),
        ("a.json", b"\xff", "Cannot read"),
        ("a.model", b"", "is no tokenizer"),
        ("a.tiktoken", b"", "no token for any byte"),
        ("a.tiktoken", b"YQ== 0\nYg==\n", "Line 2"),
    ],
    ids=range(8),
)
def test_bad_files_are_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        load(tmp_path / name)
    assert name in str(refusal.value)


def test_damaged_stored_parts_are_refused(tmp_path):
    trained, _ = run(saved(train_peer(), tmp_path))
    values, arrays = trained.parts.alphabet.values, trained.parts.alphabet.arrays
    for alphabet, merges in [
        (Bundle(values | {"reading": 3}, arrays), trained.merges),
        (Bundle(values, arrays | {"ends": arrays["ends"][::-1]}), trained.merges),
        (Bundle(values, {}), trained.merges),
        (Bundle(values, arrays), trained.merges.with_columns(pl.col("left").reverse())),
    ]:
        with pytest.raises(InputError, match="Restore"):
            ATOMIZER.build(alphabet, merges)


def from_hub(name):
    """The model's own tokenizer, where the Hub or its cache has it."""
    import huggingface_hub

    try:
        return tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_published_tokenizers_give_their_own_ids(test_data, name):
    peer, tokenizer = from_hub(name), load(name)
    books = [file.read_bytes().decode()[:20_000] for file in sorted((test_data / "data/text").iterdir())]
    texts = [*TEXTS, *books, "a <|endoftext|> b"]
    assert tokenizer.encode_batch(texts) == peer_ids(peer, texts)
    assert tokenizer.vocab_size == peer.get_vocab_size()


@pytest.mark.slow
def test_extraction_on_gpt2():
    from_hub("openai-community/gpt2")
    for case in golden.EXPECTED["gpt2_extraction"]:
        keys = {"vocab_size": case["vocab_size"], "analysis.window": case["window"]}
        trained, settings = run("openai-community/gpt2", **keys)
        counts = count_extraction(extract(trained.merges, settings.cutoff, case["window"]))
        stages = ("windowed", "filtered", "oov")
        assert [counts[stage] for stage in stages] == [case[stage] for stage in stages]


def source_digest(path):
    settings = make_settings({"data": "demo_text", "tokenizer": "pretrained", "tokenizer.path": path})
    return fingerprint(settings)["tokenizer.path"]
