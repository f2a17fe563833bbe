import pytest

from support.text import train_text

LINES = ["to be or not\nto be\n"] * 5


def test_phrases_cross_words_but_not_lines():
    tokenizer, trained = train_text(LINES, phrase_from=260)
    assert trained.merges["stage"].to_list()[3:5] == ["adjacent", "phrases"]
    assert [tokenizer.decode([token]) for token in tokenizer.encode(LINES[0])] == ["to be or not\n", "to be\n"]


@pytest.mark.parametrize("family", ["byte", "subword"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_line_ends_where_the_reader_of_files_ends_it(family, end):
    tokenizer, _ = train_text([f"a b{end}c d{end}" * 30], family, phrase_from=0, min_count=1)
    tokens = [tokenizer.decode([token]) for token in tokenizer.encode(f"a b{end}c d{end}")]
    assert tokens == ([f"a b{end}", f"c d{end}"] if family == "byte" else ["a b", "c d"])


def test_earlier_merges_stay_inside_words():
    tokenizer, _ = train_text(["ab ab ab", "c c"], vocab_size=258, pattern=r"ab\b|.", phrase_from=257)
    assert tokenizer.token_bytes()[256:] == [b"ab", b" ab"]
    assert tokenizer.encode(" abc") == list(b" abc")


def test_without_phrase_from_the_earlier_stop_reason_stands():
    _, trained = train_text(LINES, min_count=6)
    assert (trained.stop_reason, set(trained.merges["stage"])) == ("min_count", {"adjacent"})


def test_running_out_before_phrase_from_names_the_fix(caplog):
    tokenizer, trained = train_text(LINES, phrase_from=290)
    assert (trained.stop_reason, set(trained.merges["stage"])) == ("no_rule_left", {"adjacent"})
    assert f"tokenizer.phrase_from={tokenizer.vocab_size}" in caplog.text


def test_a_family_without_phrases_ignores_the_key():
    assert train_text(LINES, "rollout", 262, phrase_from=258)[0].vocab_size == 262
