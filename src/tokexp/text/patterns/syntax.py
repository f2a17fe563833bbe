"""Reads the patterns that an automaton can run. They mean what they mean to the regex package, which checks them."""

import re
from dataclasses import dataclass
from itertools import takewhile

from tokexp.text.patterns.characters import CLASS_ESCAPE, CODE_ESCAPE, Characters

_ESCAPE = rf"{CLASS_ESCAPE}|{CODE_ESCAPE}|\\[afnrtv]|\\[^0-9A-Za-z]"
# `$`, as exports spell it for other engines.
SPELLED_END = r"(?=\n?(?![\s\S]))"
_TOKEN = re.compile(
    rf"(?P<anchor>[$^]|\\[AZbB]|{re.escape(SPELLED_END)})"
    rf"|(?P<character>\[\^?+\]?+(?:{_ESCAPE}|(?!\[:)[^\\\]])*+\]|{_ESCAPE}|[^\\\[(){{|*+?])"
    r"|(?P<group>\((?![?*])|\(\?(?:<?[=!]|>|P?<\w+>|(?P<on>[ims]*)(?:-(?P<off>[ims]+))?:))"
    r"|(?P<end>[|)]|\Z)"
)
_REPEAT = re.compile(r"(?:([*+?])|\{(?!\})([0-9]*)(,?)([0-9]*)\})([?+]?)")
_LEADING_FLAGS = re.compile(r"(?:\(\?([ims]+)\))?")
_PROPERTY = re.compile(r"\\[pP]")
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class UnsupportedError(Exception):
    """The pattern is left to the regex package."""


@dataclass(frozen=True)
class Take:
    characters: Characters


@dataclass(frozen=True)
class Look:
    characters: Characters
    is_behind: bool = False


@dataclass(frozen=True)
class Series:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    options: tuple["Node", ...]  # the first that leads to a match wins


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    is_lazy: bool = False
    exit: Look | None = None  # must hold to stop short of `most`


Node = Take | Look | Series | Choice | Repeat

_EDGE = Characters(edge=True)
_LINE_EDGE = Characters((r"(?:\n)",), edge=True)
_WORD = Characters((r"(?:\w)",))
_OTHER = _WORD.complement()
_ANCHORS: dict[str, Node] = {
    r"\A": Look(_EDGE, is_behind=True),
    r"\Z": Look(_EDGE),
    r"\b": Choice((Series((Look(_WORD, True), Look(_OTHER))), Series((Look(_OTHER, True), Look(_WORD))))),
    r"\B": Choice((Series((Look(_WORD, True), Look(_WORD))), Series((Look(_OTHER, True), Look(_OTHER))))),
    "^": Look(_EDGE, is_behind=True),
    **dict.fromkeys(("$", SPELLED_END), Look(Characters(edge=True, last_line_feed=True))),
}
_MULTILINE_ANCHORS = _ANCHORS | {"^": Look(_LINE_EDGE, is_behind=True), "$": Look(_LINE_EDGE)}


def parse(pattern: str) -> Node:
    leading = _LEADING_FLAGS.match(pattern)
    assert leading is not None
    return _parse_choice(pattern, leading.end(), frozenset(leading[1] or ""))[0]


def _parse_choice(pattern: str, at: int, flags: frozenset[str]) -> tuple[Node, int]:
    """Reads past the end of the group or of the pattern."""
    options: list[Node] = []
    parts: list[Node] = []
    while token := _TOKEN.match(pattern, at):
        text, at = token[0], token.end()
        if token["end"] is not None:
            options.append(parts[0] if len(parts) == 1 else Series(tuple(parts)))
            parts = []
            if text != "|":
                return options[0] if len(options) == 1 else Choice(tuple(options)), at
            continue
        if token["group"]:
            inner, at = _parse_choice(pattern, at, flags.union(token["on"] or "").difference(token["off"] or ""))
            node = _group(text, inner)
        elif token["anchor"]:
            node = (_MULTILINE_ANCHORS if "m" in flags else _ANCHORS)[text]
        else:
            node = _take(text, flags)
        if repeat := _REPEAT.match(pattern, at):
            node, at = _repeat(node, repeat), repeat.end()
        parts.append(node)
    raise UnsupportedError


def _take(text: str, flags: frozenset[str]) -> Take:
    if "i" in flags and _PROPERTY.search(text):  # what the regex package makes of that depends on its neighbours
        raise UnsupportedError
    return Take(Characters((f"(?{''.join(sorted(flags))}:{text})",)))


def _group(opening: str, inner: Node) -> Node:
    if opening == "(?>":
        return _atomic(inner)
    if opening[-1] not in "=!":
        return inner
    is_behind = "<" in opening
    characters = _looked_for(inner, is_behind)
    return Look(characters.complement() if opening[-1] == "!" else characters, is_behind)


def _looked_for(node: Node, is_behind: bool) -> Characters:
    if isinstance(node, Take) or (isinstance(node, Look) and node.is_behind == is_behind):
        return node.characters
    if isinstance(node, Choice):
        return Characters(tuple(_looked_for(option, is_behind) for option in node.options))
    raise UnsupportedError


def _atomic(node: Node) -> Node:
    """A repeat of one character gives nothing back if it may stop only where it cannot go on."""
    if isinstance(node, Take):
        return node
    if isinstance(node, Repeat) and not node.is_lazy and isinstance(node.body, Take):
        return Repeat(node.body, node.least, node.most, exit=Look(node.body.characters.complement()))
    raise UnsupportedError


def _repeat(body: Node, found: re.Match[str]) -> Node:
    sign, least, comma, most, manner = found.groups()
    if _may_be_empty(body):  # engines differ on when such a loop ends
        raise UnsupportedError
    counts = _COUNTS[sign] if sign else (int(least or 0), int(most) if most else None if comma else int(least))
    node = Repeat(body, *counts, is_lazy=manner == "?")
    return _atomic(node) if manner == "+" else node


def first_sets(node: Node) -> list[Characters]:
    """The sets that the first character of a match is taken from, or that lookahead requires of it."""
    match node:
        case Series(parts):
            count = 1 + len(list(takewhile(_may_be_empty, parts)))
            return [characters for part in parts[:count] for characters in first_sets(part)]
        case Choice(options):
            return [characters for option in options for characters in first_sets(option)]
        case Repeat(body):
            return first_sets(body)
        case Look(characters, is_behind) if is_behind or characters.is_complement:
            return []
    return [node.characters]


def _may_be_empty(node: Node) -> bool:
    match node:
        case Series(parts):
            return all(map(_may_be_empty, parts))
        case Choice(options):
            return any(map(_may_be_empty, options))
        case Repeat():
            return node.least == 0
    return isinstance(node, Look)
