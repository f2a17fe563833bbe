"""Text in an invented language: inflected words with Zipf frequencies, in sentences with set phrases."""

import numpy as np
from numpy.typing import NDArray

_ONSETS = "t n s r l m k d p v b h g f br st tr sh kl z th gr pl j".split()  # noqa: SIM905
_VOWELS = "a e i o u ai ou ea é y ö".split()  # noqa: SIM905
_CODAS = ["", "n", "r", "l", "s", "m", "t", "nd", "k"]
_ENDINGS = ["", "s", "en", "ed", "ing", "ly", "'s"]
_PUNCTUATION = ["", ",", ".", ".\n", "?\n", "!\n", ";", " —"]
_PUNCTUATION_SHARES = [0.84, 0.06, 0.03, 0.05, 0.006, 0.004, 0.006, 0.004]
_STEMS = 3000
_WORDS = 100_000
_TEST_LINES = 200
# Each language's share of the training lines, and the code point from which it takes its letters.
_SCRIPTS = {"latin": (16, None), "cyrillic": (4, 0x430), "devanagari": (1, 0x915), "han": (2, 0x4E00)}
# Where patterns differ: vowels that are combining marks, and no spaces.
_PECULIARITIES = {
    "devanagari": {ord(vowel): chr(0x93E + index) for index, vowel in enumerate("eiouéyö")},
    "han": {ord(" "): ""},
}


def demo_lines(seed: int) -> list[str]:
    random = np.random.default_rng(seed)
    lexicon = _lexicon(random)
    picks = _zipf(random, len(lexicon), _WORDS, flatness=3)
    # Each word has a favourite successor, so that context predicts something and phrases recur.
    follows = np.flatnonzero(random.random(_WORDS // 2) < 0.4) * 2
    picks[follows + 1] = _zipf(random, len(lexicon), len(lexicon), flatness=3)[picks[follows]]
    marks = random.choice(len(_PUNCTUATION), _WORDS, p=_PUNCTUATION_SHARES)
    marks[-1] = _PUNCTUATION.index(".\n")
    gaps = np.array([mark if mark.endswith("\n") else f"{mark} " for mark in _PUNCTUATION], object)
    text = "".join(np.column_stack([lexicon[picks], gaps[marks]]).ravel().tolist())
    return [line[0].upper() + line[1:] for line in text.splitlines(keepends=True)]


def demo_languages(seed: int) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Training lines, in unequal amounts, and the same test lines for each of four ways to write the language."""
    lines = demo_lines(seed)
    letters = sorted(filter(str.isalpha, set("".join(lines).lower())))
    turns = np.repeat(list(_SCRIPTS), [share for share, _ in _SCRIPTS.values()])
    owners = np.resize(turns, len(lines) - _TEST_LINES)

    def write(name: str, chosen: list[str]) -> list[str]:
        if (first := _SCRIPTS[name][1]) is None:
            return chosen
        table = {ord(letter): chr(first + index) for index, letter in enumerate(letters)}
        table |= _PECULIARITIES.get(name, {})
        return [line.lower().translate(table) for line in chosen]

    train = {name: write(name, np.array(lines[_TEST_LINES:], object)[owners == name].tolist()) for name in _SCRIPTS}
    return train, {name: write(name, lines[:_TEST_LINES]) for name in _SCRIPTS}


def _lexicon(random: np.random.Generator) -> NDArray[np.object_]:
    """Words from the most frequent to the rarest, which tend to be longer."""

    def draw(choices: list[str]) -> NDArray[np.object_]:
        return np.array(choices, object)[_zipf(random, len(choices), _STEMS, flatness=2)]

    stems = draw(_ONSETS) + draw(_VOWELS) + draw(_CODAS)
    for first_rank in (60, 1200):
        stems[first_rank:] += (draw(_ONSETS) + draw(_VOWELS))[first_rank:]
    stems[97::97] = random.integers(2, 2000, len(stems[97::97])).astype(str)
    forms: NDArray[np.object_] = stems[:, None] + np.array(_ENDINGS, object)
    rarity = np.arange(1, _STEMS + 1)[:, None] * (1 + 4 * np.arange(len(_ENDINGS))) + 40 * np.arange(len(_ENDINGS))
    return forms.ravel()[np.argsort(rarity, axis=None, kind="stable")]


def _zipf(random: np.random.Generator, ranks: int, count: int, flatness: float) -> NDArray[np.int64]:
    """Ranks below `ranks`, with probability about proportional to 1 / (rank + flatness)."""
    drawn = flatness * (1 + ranks / flatness) ** random.random(count) - flatness
    return np.minimum(drawn.astype(np.int64), ranks - 1)
