"""Numbers from the text of CSV cells. What could mean two numbers is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import polars as pl

from tokexp.actions.readers.tables import Rows
from tokexp.errors import InputError

_MISSING = ["nan", "na", "n/a", "#n/a", "null", "none"]
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_POINT_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"


@dataclass(frozen=True)
class Fields:
    """Columns of plain numbers come as numbers. The others are text, stripped, and null where empty."""

    columns: dict[str, pl.Series]
    rows: Rows
    separator: str

    def text(self, name: str) -> pl.Series:
        return self.columns[name].cast(pl.String)

    def numbers_or_null(self, name: str) -> pl.Series:
        column = self.columns[name]
        numbers: pl.Series = _parse(column) if column.dtype == pl.String else column.cast(pl.Float64)
        return numbers

    def labels(self, name: str) -> pl.Series:
        """Null where a value is missing."""
        text = self.text(name)
        lower = (distinct := text.rle().struct["value"]).str.to_lowercase()
        if lower.is_in(["true", "false"]).all():
            return text.str.to_lowercase() == "true"
        missing = distinct.filter(lower.is_in(_MISSING))
        return text.set(text.is_in(missing.implode()).fill_null(False), None) if len(missing) else text

    def marks(self, name: str) -> pl.Series:
        """As text, if that is what it holds."""
        numbers = self.numbers_or_null(name)
        return self.text(name).fill_null("") if self._unread(name, numbers).any() else numbers

    def numbers(self, names: Sequence[str]) -> list[pl.Series]:
        """Null where a value is missing. A column of "[1, 2]" gives lists."""
        if all(self.columns[name].dtype != pl.String for name in names):
            return [self.numbers_or_null(name) for name in names]
        lists = [name for name in names if self.text(name).str.starts_with("[").any()]
        self._check_decimal_marks([name for name in names if name not in lists])
        return [self._lists(name) if name in lists else self._scalars(name) for name in names]

    def refuse_summary_rows(self, bookkeeping: Sequence[str]) -> None:
        """A row with "Total" for its time or index, or a last row with none, would otherwise pass for a step."""
        for name in bookkeeping:
            numbers, lasts = self.numbers_or_null(name), self.rows.ends - 1
            odd = self._unread(name, numbers)
            if 0 < numbers.null_count() <= len(lasts):
                odd = odd.scatter(lasts, numbers.gather(lasts).is_null())
            if odd.any() and 2 * numbers.count() > len(numbers):
                self._refuse(name, odd, "is not a number", "Mend it, or remove the row")

    def _unread(self, name: str, numbers: pl.Series) -> pl.Series:
        odd: pl.Series = _unread(self.text(name), numbers) if numbers.has_nulls() else numbers.is_null()
        return odd

    def _scalars(self, name: str) -> pl.Series:
        numbers = self.numbers_or_null(name)
        if (bad := self._unread(name, numbers)).any():
            self._refuse(name, bad, "is not a number", "Write plain numbers such as -1234.5, with no unit or grouping")
        return numbers

    def _lists(self, name: str) -> pl.Series:
        items = self.text(name).str.extract(r"(?s)^\[(.*)\]$").str.extract_all(r"[^\s,]+")
        bad = items.list.eval(_unread(pl.element(), _parse(pl.element()))).list.any().fill_null(True)
        if bad.any():
            self._refuse(name, bad, "is not a list of numbers", "Write it as [0.5, 1.5]")
        return items.list.eval(_parse(pl.element()))

    def _check_decimal_marks(self, names: Sequence[str]) -> None:
        commas = {name: self.text(name).str.contains(r"^[^.,]*,[\deE+-]*$") for name in names}
        first = next((name for name in names if commas[name].any()), None)
        if first is None:
            if self.separator == ";":  # as spreadsheets save where a point groups thousands
                self._check_points(names)
            return
        if any(self.text(name).str.contains(".", literal=True).any() for name in names):
            self._refuse(first, commas[first], "has a comma, and others a decimal point", "Write it as in 1234.5")
        if not any((commas[name] & ~self.text(name).str.contains(_THOUSANDS)).any() for name in names):
            self._refuse(first, commas[first], "may have a decimal comma or thousands", "Write it as in 1234.5")

    def _check_points(self, names: Sequence[str]) -> None:
        """Among whole numbers, 4.000 may be 4000. A point in every number, or one such as 0.5, is a decimal point."""
        grouped = {name: self.text(name).str.contains(_POINT_THOUSANDS) for name in names}
        others = [self.text(name).filter(~grouped[name]) for name in names]
        first = next((name for name in names if grouped[name].any()), None)
        if first and any(map(len, others)) and not any(text.str.contains(".", literal=True).any() for text in others):
            self._refuse(first, grouped[first], "may have a decimal point or thousands", "Write it as 1234 or 1.2340")

    def _refuse(self, name: str, rows: pl.Series, problem: str, fix: str) -> NoReturn:
        row = rows.arg_true()[0]
        value = (self.text(name)[row] or "")[:60]
        raise InputError(f"{self.rows.locate(row)}, column {name}: {value!r} {problem}. {fix}.")


def _parse(text: Any) -> Any:
    """Of a series or an expression. A gripper is often logged as true or false."""
    plain = text.str.to_lowercase().str.replace_many(["−", ",", "true", "false"], ["-", ".", "1", "0"])
    return plain.cast(pl.Float64, strict=False)


def _unread(text: Any, numbers: Any) -> Any:
    return numbers.is_null() & text.is_not_null() & ~text.str.to_lowercase().is_in(_MISSING)
