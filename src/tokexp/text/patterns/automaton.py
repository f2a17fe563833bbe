"""Compiles a pattern for the native core, which makes a deterministic automaton of it."""

import re
from enum import IntEnum

import numpy as np

from tokexp._native import text as native
from tokexp.text.patterns.characters import Characters, Ranges, fixed_ranges, ranges_of
from tokexp.text.patterns.syntax import Choice, Look, Node, Repeat, Series, Take, UnsupportedError, first_sets, parse

_MOST_INSTRUCTIONS = 10_000
_MOST_SETS = 512


class _Operation(IntEnum):
    """As in native/text/automaton.hpp."""

    MATCH = 0
    FORK = 1
    TAKE = 2
    AHEAD = 3
    BEHIND = 4


class _Program:
    def __init__(self, tree: Node) -> None:
        self.instructions: list[tuple[int, int, int]] = []
        self.sets: dict[Characters, int] = {}
        entry = self._compile(tree, self._add(_Operation.MATCH, 0, 0))
        self._add(_Operation.FORK, entry, entry)  # matching starts at the last instruction

    def _add(self, operation: _Operation, operand: int, then: int) -> int:
        if len(self.instructions) >= _MOST_INSTRUCTIONS or len(self.sets) > _MOST_SETS:
            raise UnsupportedError
        self.instructions.append((operation, operand, then))
        return len(self.instructions) - 1

    def _compile(self, node: Node, then: int) -> int:
        """The instruction at which to match the node and go on at `then`."""
        match node:
            case Take(characters):
                return self._add(_Operation.TAKE, self.sets.setdefault(characters, len(self.sets)), then)
            case Look(characters, is_behind):
                operation = _Operation.BEHIND if is_behind else _Operation.AHEAD
                return self._add(operation, self.sets.setdefault(characters, len(self.sets)), then)
            case Series(parts):
                for part in reversed(parts):
                    then = self._compile(part, then)
                return then
            case Choice(options):
                entry = self._compile(options[-1], then)
                for option in reversed(options[:-1]):
                    entry = self._add(_Operation.FORK, self._compile(option, then), entry)
                return entry
            case Repeat():
                return self._compile_repeat(node, then)

    def _compile_repeat(self, node: Repeat, then: int) -> int:
        stop = self._compile(node.exit, then) if node.exit else then
        for _ in range(1 if node.most is None else node.most - node.least):
            fork = self._add(_Operation.FORK, 0, 0)
            more = self._compile(node.body, fork if node.most is None else then)
            self.instructions[fork] = (_Operation.FORK, stop, more) if node.is_lazy else (_Operation.FORK, more, stop)
            then = fork
        for _ in range(node.least):
            then = self._compile(node.body, then)
        return then


def compile_automaton(pattern: str, *, fixed_unicode: bool = False) -> native.Automaton | None:
    """Of a valid pattern. None if it has a construct that no automaton runs, or would need too large a one."""
    try:
        tree = parse(pattern)
        program, first = _Program(tree), Characters(tuple(first_sets(tree))).patterns()
    except (UnsupportedError, RecursionError):
        return None
    ranges = fixed_ranges() if fixed_unicode else ranges_of(pattern)
    if _loses_first_characters(first, ranges):
        return None
    instructions = np.array(program.instructions, np.int32)
    return native.Automaton.compile(instructions, ranges.starts, ranges.members(list(program.sets)))


def _loses_first_characters(first: list[str], ranges: Ranges) -> bool:
    r"""If one set that can start a match ignores case, the regex package seeks the start with all of them doing so.

    So (?i:s)x|\P{Lu} does not match "a", and a stored tokenizer relies on that.
    """
    if not any(pattern.startswith("(?i") for pattern in first):
        return False
    # It puts them in one set, where a property has other cases than it has alone.
    caseless = tuple("(?i" + re.sub(r"^([ms]*):(\\[pP].*)\)$", r"\1:[\2\\0])", pattern[2:]) for pattern in first)
    wanted, found = ranges.members([Characters(tuple(first)), Characters(caseless)])
    return bool((wanted & ~found).any())
