"""What a domain adds to the report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokexp.report.panels import Panel, Section

if TYPE_CHECKING:
    from tokexp.report.results import Dataset, Job


@dataclass(frozen=True)
class Figure:
    metric: str  # without its split
    title: str
    unit: str = ""  # follows the title on an axis


@dataclass(frozen=True)
class Flaw:
    """A way to save tokens that must not make a setting the winner."""

    label: str
    marks: Callable[[Job], bool]


@dataclass(frozen=True)
class View:
    unit: str  # tokens are counted for each of these; the metric `<unit>s` says how many there are
    trends: Sequence[Figure]  # drawn against the swept keys: the first against each, the others against the first
    errors: Sequence[Figure] = ()  # what is lost. The first is traded against tokens, where any job loses something
    by_set: Sequence[Figure] = ()  # drawn for each test set and setting, as the first error is
    error_note: str = ""
    flaw: Flaw | None = None
    caveats: Callable[[Dataset], list[str]] = lambda dataset: []
    sections: Sequence[Callable[[Dataset], Section]] = ()
    sample_panels: Callable[[Job], list[Panel]] = lambda job: []
