"""The parts of the page. Every string in them is plain text, which the template escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["plain", "good", "bad"]


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    styles: Sequence[str]  # by column: number, label, text, remark, prose, token, setting or command
    is_searchable: bool = False


@dataclass(frozen=True)
class Card:
    title: str
    value: str
    setting: str = ""
    note: str = ""
    tone: Tone = "plain"

    @property
    def sentence(self) -> str:
        return f"{self.title}: {self.value}{f', with {self.setting}' if self.setting else ''}. {self.note}".strip()


@dataclass(frozen=True)
class Panel:
    title: str
    note: str = ""
    figure: dict[str, Any] | None = None  # as plotly.js takes it
    table: Table | None = None
    cards: Sequence[Card] = ()
    tokens: Sequence[tuple[int | str, str]] = ()  # running text, as (ids, text)
    width: Literal["third", "half", "full"] = "half"


@dataclass(frozen=True)
class Section:
    title: str
    panels: Sequence[Panel]
    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()
