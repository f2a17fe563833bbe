"""A fitted quantizer. A transform turns actions into integer levels, a layout orders them, an alphabet spells them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp._native.actions import JUMP_DIGITS, Alphabet
from tokexp.actions.corpus import Cells
from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.cosines import Cosines, dct_basis
from tokexp.actions.quantizers.differences import Differences, Levels
from tokexp.bundle import Bundle
from tokexp.corpus import Ends, lengths_of
from tokexp.errors import InputError
from tokexp.settings.quantizer import QuantizerSettings

Transform = Differences | Cosines


def _spacing(settings: QuantizerSettings, unit: Floats) -> Floats:
    """In the data's own units."""
    with np.errstate(over="ignore"):
        spacing = unit * settings.spacing
    if (endless := np.flatnonzero(np.isinf(spacing))).size:  # every value would decode to NaN
        fix = "Raise quantizer.scale" if settings.is_dct and settings.scale else "Lower quantizer.tolerance"
        raise InputError(f"The grid of dimension {endless[0]} is wider than a float can hold. {fix}.")
    return spacing


def make_cosines(settings: QuantizerSettings, chunk: int | None, arrays: dict[str, NDArray[Any]]) -> Cosines:
    basis = arrays["basis"] if "basis" in arrays else dct_basis(chunk or 0)
    return Cosines(_spacing(settings, arrays["unit"]), basis, arrays.get("rotation"))


def make_transform(settings: QuantizerSettings, chunk: int | None, arrays: dict[str, NDArray[Any]]) -> Transform:
    if settings.is_dct:
        return make_cosines(settings, chunk, arrays)
    order = settings.order if settings.name == "delta" else 0
    return Differences(order, _spacing(settings, arrays["unit"]), arrays["start"])


@dataclass(frozen=True)
class Layout:
    """The levels of a chunk either keep their [rows, D] shape, or become one column."""

    name: str
    chunk: int
    width: int

    @property
    def columns(self) -> int:
        return self.width if self.name == "grid" else 1

    @property
    def rows_per_step(self) -> int:
        return self.width // self.columns

    def arrange(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.name == "by_dimension":
            values = values.reshape(-1, self.chunk, self.width).transpose(0, 2, 1)
        return np.ascontiguousarray(values).reshape(-1, self.columns)

    def restore(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.name == "by_dimension":
            values = values.reshape(-1, self.width, self.chunk).transpose(0, 2, 1)
        return values.reshape(-1, self.width)

    def columns_of(self, active: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The active columns of the cells. In one column, absent dimensions are written as zeros."""
        return active if self.name == "grid" else np.ones((len(active), 1), bool)


class Quantizer:
    def __init__(self, state: Bundle) -> None:
        """`state` may come from a damaged file."""
        try:
            self.settings = QuantizerSettings.model_validate(state.values["settings"])
            self.chunk: int | None = state.values["chunk"]
            self.settings.check(self.chunk)
            _check_arrays(self.settings, self.chunk, state.arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The quantizer is damaged ({error}). Restore the run folder from a copy.") from error
        self.state, arrays = state, state.arrays
        self.unit: Floats = arrays["unit"]  # one normalised unit of each dimension
        self.start: Floats = arrays["start"]  # stands in for a missing context
        self.width = len(self.unit)
        self.transform = make_transform(self.settings, self.chunk, arrays)
        self.layout = Layout(self.settings.layout, self.chunk or 0, self.width)
        # The number of steps that every input must have, if any.
        self.fixed_steps = self.chunk if self.settings.needs_chunks else None
        self._fixed_rows = (self.fixed_steps or 0) * self.layout.rows_per_step
        line = self.fixed_steps if self.settings.layout == "by_dimension" else self._fixed_rows
        self.line = (line or 0) if self.settings.trim_zeros else 0
        self.ordinary_bins: NDArray[np.int64] = arrays["width"]
        self.alphabet = Alphabet(arrays["low"].tolist(), self.ordinary_bins.tolist(), self.line)
        self.bins = self.ordinary_bins + JUMP_DIGITS + self.settings.trim_zeros

    def quantize(self, chunks: Chunks) -> Cells:
        return self.spell(self.transform.levels(chunks)[0], chunks)

    def spell(self, levels: Levels, chunks: Chunks, *, trim: bool = True) -> Cells:
        ends, active = chunks.ends * self.layout.rows_per_step, self.layout.columns_of(chunks.active)
        return Cells(*self.alphabet.spell(self.layout.arrange(levels), ends, active, trim), self.bins)

    def restore(self, cells: Cells, context: Floats, active: NDArray[np.bool_]) -> tuple[Floats, Ends]:
        """The actions that cells stand for, with NaN in absent dimensions."""
        levels, ends = self.alphabet.read(cells.values.astype(np.int32, copy=False), cells.ends, self._fixed_rows)
        ends //= self.layout.rows_per_step
        values = self.transform.values(self.layout.restore(levels), ends, context)
        if not active.all():
            values[~np.repeat(active, lengths_of(ends), axis=0)] = np.nan
        return values, ends

    def jump_digits(self, cells: Cells) -> NDArray[np.bool_]:
        """Which cells say that their value goes on in the next row."""
        return np.asarray((cells.values >= self.ordinary_bins) & (cells.values < self.ordinary_bins + JUMP_DIGITS))


def _check_arrays(settings: QuantizerSettings, chunk: Any, arrays: dict[str, NDArray[Any]]) -> None:
    width = len(arrays["unit"])
    if not 1 <= width <= limits.MAX_DIMENSIONS:
        raise ValueError(f"it has {width} dimensions")
    if chunk is not None and (type(chunk) is not int or not 1 <= chunk <= limits.MAX_CHUNK):
        raise ValueError(f"its chunks have {chunk!r} steps")
    columns = width if settings.layout == "grid" else 1
    floats: dict[str, tuple[int, ...]] = {"unit": (width,), "start": (width,)}
    floats |= {"basis": (chunk or 0,) * 2} if settings.is_dct and settings.learn_basis else {}
    floats |= {"rotation": (width, width)} if settings.is_dct and settings.rotate else {}
    integers = {"low": (columns,), "width": (columns,)}
    if arrays.keys() != floats.keys() | integers.keys():
        raise ValueError("its arrays do not fit its settings")
    for name, shape in (floats | integers).items():
        array = arrays[name]
        if array.shape != shape or array.dtype != (np.float64 if name in floats else np.int64):
            raise ValueError(f"{name} has the wrong shape or type")
        if not (np.isfinite(array) if name in floats else (array > -(2**31)) & (array < 2**31)).all():
            raise ValueError(f"{name} is out of range")
    if (arrays["unit"] <= 0).any():
        raise ValueError("a unit is not positive")
