"""Which characters are in a pattern's sets. The regex package decides, so both engines follow one Unicode version.

Asking it about every code point would take 10 to 40 ms a set. So the code points are first divided into ranges that no
set can divide, and it is asked about one of each.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from tokexp._native import text as native

CLASS_ESCAPE = r"\\[sSdDwW]|\\[pP](?:[CLMNPSZ]|\{\^?[0-9A-Za-z_]+(?:=[0-9A-Za-z_]+)?\})"
CODE_ESCAPE = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}"

_CATEGORIES = (
    "Ll Lu Lo Cn Mn Mc So Po Sm Ps Pe Lm Nd No Sk Cf Sc Pd Nl Lt Pi Pf Zs Pc Me Cc Co Zl Zp"  # commonest first
)
_CATEGORY_RUN = "|".join(rf"\p{{{name}}}+" for name in _CATEGORIES.split())
_OF_CATEGORIES = re.compile(rf"\\[dD]|\\[pP]\{{(?:[CLMNPSZ]|{_CATEGORIES.replace(' ', '|')})\}}")
_ESCAPES = re.compile(rf"({CLASS_ESCAPE})|({CODE_ESCAPE})|\\.", re.DOTALL)
_IGNORES_CASE = re.compile(r"\(\?[ms]*i")
_ASCII = 128
_SURROGATES = range(0xD800, 0xE000)
_CODE_POINTS = 0x110000
# Each is scanned apart, in memory that the one before has freed.
_STRETCHES = [
    (0, _SURROGATES.start),
    *pairwise([_SURROGATES.stop, *range(0x10000, _CODE_POINTS + 1, 0x4000)]),
]
# One that is no letter, number or space, and one of each, in the order of the native table's classes.
_STAND_INS = np.array([0xD7, 0xE9, 0xB2, 0xA0], np.int32)


@dataclass(frozen=True)
class Characters:
    """The union of sets, and of patterns of the form (?flags:...) that match one character."""

    parts: tuple["str | Characters", ...] = ()
    edge: bool = False  # the place before and after the text
    last_line_feed: bool = False  # an LF that ends the text, even if no part holds LF
    is_complement: bool = False

    def complement(self) -> "Characters":
        return Characters((self,), is_complement=True)

    def patterns(self) -> list[str]:
        return [each for part in self.parts for each in ([part] if isinstance(part, str) else part.patterns())]


@dataclass(frozen=True)
class Ranges:
    starts: NDArray[np.int32]
    samples: str  # a character for each range; ASCII has a range for each character

    def members(self, sets: Sequence[Characters]) -> NDArray[np.bool_]:
        """A row for each set. The columns are the ranges, the last LF and the edge."""
        return np.array(list(map(self._row, sets)), bool).reshape(len(sets), len(self.starts) + 2)

    def _row(self, characters: Characters) -> NDArray[np.bool_]:
        row = np.zeros(len(self.starts) + 2, bool)
        row[-2:] = characters.last_line_feed, characters.edge
        for part in characters.parts:
            if isinstance(part, str):
                for run in regex.finditer(f"{part}+", self.samples + "\n"):
                    row[run.start() : run.end()] = True
            else:
                row |= self._row(part)
        return ~row if characters.is_complement else row


def ranges_of(pattern: str) -> Ranges:
    named = {ord(character) for character in pattern}
    runs = set()
    for class_escape, code_escape in _ESCAPES.findall(pattern.replace(r"\b", r"\b\w").replace(r"\B", r"\B\w")):
        if code_escape:
            named.add(int(code_escape[2:], 16))
        elif class_escape:
            positive = class_escape[:2].lower() + class_escape[2:]
            runs.add(_CATEGORY_RUN if _OF_CATEGORIES.fullmatch(class_escape) else f"{positive}+")
    if _IGNORES_CASE.search(pattern):
        runs.add(r"\p{Cased}")  # each a range of its own
    starts = {*range(_ASCII + 1), _SURROGATES.stop, *named, *(code + 1 for code in named), *_ends_of_matches(runs)}
    codes = np.array(sorted(starts.difference(_SURROGATES, [_CODE_POINTS])), np.int32)
    return Ranges(codes, _text_of(codes))


def fixed_ranges() -> Ranges:
    r"""For a pattern of ASCII, \p{L}, \p{N} and \s alone: their members by the native table, which never changes."""
    starts, classes = native.fixed_classes()
    return Ranges(starts, _text_of(np.where(starts < _ASCII, starts, _STAND_INS[classes])))


def _ends_of_matches(patterns: set[str]) -> set[int]:
    compiled = list(map(regex.compile, patterns))
    ends: set[int] = set()
    for first, stop in _STRETCHES if compiled else ():
        text = _text_of(np.arange(first, stop, dtype=np.int32))
        ends.update(first + end for each in compiled for run in each.finditer(text) for end in run.span())
    return ends


def _text_of(codes: NDArray[np.int32]) -> str:
    return str(codes.data, "utf-32-le")
