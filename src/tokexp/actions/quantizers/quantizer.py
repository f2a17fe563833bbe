"""A fitted quantizer. A transform turns actions into integer levels, a layout orders them, an alphabet spells them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import limits, registry
from tokexp._native.actions import JUMP_DIGITS, Alphabet
from tokexp.actions.corpus import Cells
from tokexp.actions.options import QuantizerOptions
from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.transform import ANY, Frame, Levels, Transform
from tokexp.bundle import Bundle
from tokexp.corpus import Ends, lengths_of, starts_of
from tokexp.errors import InputError


def transform_class(options: QuantizerOptions) -> type[Transform[Any]]:
    kind: type[Transform[Any]] = registry.find("quantizer", options.name)
    return kind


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
        self.state, arrays = state, state.arrays
        try:
            self.settings = QuantizerOptions.chosen(state.values["settings"])
            kind = transform_class(self.settings)
            frame = Frame(state.values["chunk"], arrays["unit"], arrays["start"])
            _check_state(self.settings, frame, arrays)
        except registry.NotRegistered:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The quantizer is damaged ({error}). Restore the run folder from a copy.") from error
        self.chunk, self.unit, self.start, self.width = frame.chunk, frame.unit, frame.start, len(frame.unit)
        self.transform = kind(
            self.settings, frame, {name: arrays[name] for name in kind.array_shapes(self.settings, frame)}
        )
        self.code = self.transform.code
        self.layout = Layout("by_step" if self.code else self.settings.layout, self.chunk or 0, self.width)
        if len(arrays["low"]) != self.layout.columns or len(arrays["width"]) != self.layout.columns:
            raise InputError("The quantizer is damaged (its alphabet's shape). Restore the run folder from a copy.")
        # The number of steps that every input must have, if any.
        self.fixed_steps = self.chunk if self.settings.needs_chunks else None
        self._fixed_rows = self.rows(self.fixed_steps or 0)
        line = self.fixed_steps if self.settings.layout == "by_dimension" else self._fixed_rows
        self.line = (line or 0) if self.settings.trim_zeros and not self.code else 0
        self.ordinary_bins: NDArray[np.int64] = arrays["width"]
        self.alphabet = None if self.code else Alphabet(arrays["low"].tolist(), self.ordinary_bins.tolist(), self.line)
        self.bins = np.array([self.code.alphabet]) if self.code else self.ordinary_bins + JUMP_DIGITS + (self.line > 0)

    def rows(self, steps: int) -> int:
        """The rows of cells that so many steps take, jumps aside."""
        return self.code.places if self.code else steps * self.layout.rows_per_step

    def quantize(self, chunks: Chunks) -> Cells:
        return self.spell(self.transform.levels(chunks)[0], chunks)

    def spell(self, levels: Levels, chunks: Chunks, *, trim: bool = True) -> Cells:
        if self.alphabet is None:
            return Cells(levels.astype(np.int32), np.arange(1, len(chunks.ends) + 1) * self._fixed_rows, self.bins)
        ends, active = chunks.ends * self.layout.rows_per_step, self.layout.columns_of(chunks.active)
        return Cells(*self.alphabet.spell(self.layout.arrange(levels), ends, active, trim), self.bins)

    def restore(self, cells: Cells, context: Floats, active: NDArray[np.bool_]) -> tuple[Floats, Ends]:
        """The actions that cells stand for, with NaN in absent dimensions."""
        values, ends = self._values(cells, context)
        if not active.all():
            values[~np.repeat(active, lengths_of(ends), axis=0)] = np.nan
        return values, ends

    def _values(self, cells: Cells, context: Floats) -> tuple[Floats, Ends]:
        if self.alphabet is None:
            ends = np.arange(1, len(cells.ends) + 1) * self.layout.chunk
            return self.transform.values(_first_cells(cells, self._fixed_rows), ends, context), ends
        levels, ends = self.alphabet.read(cells.values.astype(np.int32, copy=False), cells.ends, self._fixed_rows)
        ends //= self.layout.rows_per_step
        return self.transform.values(self.layout.restore(levels), ends, context), ends

    def jump_digits(self, cells: Cells) -> NDArray[np.bool_]:
        """Which cells say that their value goes on in the next row."""
        return np.asarray((cells.values >= self.ordinary_bins) & (cells.values < self.ordinary_bins + JUMP_DIGITS))


def _first_cells(cells: Cells, count: int) -> Levels:
    """Just `count` of each sequence, as one column, with 0 for those that it lacks."""
    rows = starts_of(cells.ends)[:, None] + np.arange(count)
    return np.where(rows < cells.ends[:, None], cells.values.take(rows, mode="clip"), np.int64(0)).reshape(-1, 1)


def _check_state(settings: QuantizerOptions, frame: Frame, arrays: dict[str, NDArray[Any]]) -> None:
    width, chunk = len(frame.unit), frame.chunk
    if not 1 <= width <= limits.MAX_DIMENSIONS:
        raise ValueError(f"it has {width} dimensions")
    if chunk is not None and (type(chunk) is not int or not 1 <= chunk <= limits.MAX_CHUNK):
        raise ValueError(f"its chunks have {chunk!r} steps")
    settings.check_chunk(chunk)
    floats = transform_class(settings).array_shapes(settings, frame) | {"unit": (width,), "start": (width,)}
    integers = {"low": (ANY,), "width": (ANY,)}
    if arrays.keys() != floats.keys() | integers.keys():
        raise ValueError("its arrays do not fit its settings")
    for name, shape in (floats | integers).items():
        array = arrays[name]
        fits = array.ndim == len(shape) and all(
            size in (ANY, has) for size, has in zip(shape, array.shape, strict=True)
        )
        if not fits or not array.size or array.dtype != (np.float64 if name in floats else np.int64):
            raise ValueError(f"{name} has the wrong shape or type")
        if not (np.isfinite(array) if name in floats else (array > -(2**31)) & (array < 2**31)).all():
            raise ValueError(f"{name} is out of range")
    if (frame.unit <= 0).any():
        raise ValueError("a unit is not positive")
