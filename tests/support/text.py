"""Small text tokenizers and awkward text."""

from hypothesis import strategies as st

from tokexp.compose import make_settings
from tokexp.pipeline import training
from tokexp.text.readers.documents import documents_from

# Every class of the GPT-2 pattern in each UTF-8 length, the contractions, and what spells a reserved token.
FRAGMENTS = [
    *"aab  \n\n\r\t\x0b\x1c\x00\x85\xa0\u2028\u3000'''sdmtS@[`{zZ09.!é中𝒜²٣𝟘\u0301😀▁",
    *["ll", "ve", "re", "<unk>", "<s>", "abcdefghijklmnopq", " the", " the"],
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)
corpora = st.lists(texts, max_size=6).map(lambda documents: [*documents, "ab ab"])


def text_settings(family="byte", vocab_size=300, threads=1, window=0, **options):
    general = {"data": "demo_text", "tokenizer": family, "vocab_size": vocab_size, "threads": threads}
    return make_settings(general | {"analysis.window": window} | {f"tokenizer.{k}": v for k, v in options.items()})


def train_text(documents, *args, **options):
    """The tokenizer and the training's record, from Documents or a list of strings."""
    settings = text_settings(*args, **options)
    corpus = documents_from(documents) if isinstance(documents, list) else documents
    trained = training.train(training.prepare(corpus, settings), settings)
    return trained.parts.build(trained.merges, settings.threads), trained


def rows_of(merges):
    return [list(row) for row in merges.select("left", "right", "count", "gain").rows()]


def strings_of(documents):
    return [document.decode() for block in documents.blocks() for document in block.documents()]
