import pytest
import regex
import tiktoken
import tokenizers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tokexp.errors import InputError
from tokexp.text.patterns.portable import portable

SINGLES = [
    *"ab .]}é-$",
    r"\w",
    r"\W",
    r"\s",
    r"\S",
    r"\d",
    r"\n",
    r"\xe9",
    r"\.",
    r"\ ",
    r"\p{L}",
    r"\P{L}",
    "(?i:a|s)",
]
SINGLES += ["[ab]", r"[^\w\n]", r"[a\-\xe0-\xff]"]
REPEATS = ["", "", "+", "+", "*", "?", "++", "+?", "?+", "{2}", "{2}?", "{1,2}", "{1,2}+", "{0,2}?", "{2,}"]


def patterns(pieces):
    sequence = st.lists(st.tuples(pieces, st.sampled_from(REPEATS)).map("".join), min_size=1, max_size=3).map("".join)
    return st.lists(sequence, min_size=1, max_size=2).map("|".join)


GROUPS = st.tuples(st.sampled_from(["(", "(?:", "(?>", "(?=", "(?!"]), patterns(st.sampled_from(SINGLES)), st.just(")"))


@settings(max_examples=300)
@given(patterns(st.sampled_from(SINGLES) | GROUPS.map("".join)), st.text("aabbAS 1.\n\ré²ſ\u200d]}-", max_size=16))
def test_three_engines_find_the_same_matches(pattern, text):
    try:
        rewritten = portable(pattern, rewrite=True)
    except InputError:
        assume(False)
    expected = [match[0] for match in regex.finditer(pattern, text)]
    assert [match[0] for match in regex.finditer(rewritten, text)] == expected
    assert portable(rewritten, rewrite=False) == rewritten

    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(rewritten), "removed", invert=True)
    assert [piece for piece, _ in split.pre_tokenize_str(text)] == expected

    pieces = {text[start:end].encode() for end in range(len(text) + 1) for start in range(end)} | {b"x"}
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    encoding = tiktoken.Encoding("pieces", pat_str=rewritten, mergeable_ranks=ranks, special_tokens={})
    assert encoding.encode_ordinary(text) == [ranks[match.encode()] for match in expected]


@pytest.mark.parametrize(
    "pattern",
    [
        "^a",
        r"a\b",
        r"(a)\1",
        "(?<=a)b",
        "(?i)a",
        "(?i:ss)",
        "(?i:i)",
        "[a&&b]",
        "[[:alpha:]]",
        "a{,2}",
        "a*",
        "a|",
        "(a*)+",
        "(a",
        "a)",
    ],
)
def test_constructs_on_which_they_differ_are_refused(pattern):
    with pytest.raises(InputError, match="cannot be reproduced exactly"):
        portable(pattern, rewrite=True)


@pytest.mark.parametrize("pattern", [r"\w+", r"\d{1,3}+", "a$"])
def test_another_engines_pattern_is_never_rewritten(pattern):
    with pytest.raises(InputError, match="differ on what begins at character"):
        portable(pattern, rewrite=False)
