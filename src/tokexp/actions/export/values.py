"""Between levels and actions, at a context of zero. An exported folder carries this file, so it takes only numpy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.quantizers.codebook import Codebook
from tokexp.actions.quantizers.cosines import refinement
from tokexp.actions.quantizers.dimensions import Dimensions

TOLERANCE = 1e-3  # in normalised units: how far a caller's route may lie from tokexp's own


class Values:
    """A transform is a codebook, or a linear map: `over_time @ levels @ over_dimensions + origin`."""

    def __init__(self, config: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays, self._origin, self._unit = arrays, arrays["origin"], arrays["working_unit"]
        self._dimensions = Dimensions(arrays["quantizer.start"], **config["parts"]["quantizer"]["dimensions"])
        self._levels_are_steps = config["transform"] == "differences"
        self._codebook = None
        if config["transform"] == "codebook":
            self._codebook = Codebook(*(arrays[f"quantizer.{name}"] for name in ("basis", "widths", "axes", "centres")))
        self.decodes, self.encodes = config["transform"] != "other", self._codebook is not None

    def encode(self, chunks: NDArray[np.float64]) -> NDArray[np.int32]:
        """From [B, H, D] to [B, places]."""
        assert self._codebook is not None
        count, steps, width = chunks.shape
        context = self._arrays["context"].repeat(count, axis=0)
        values = self._dimensions.inward(chunks.reshape(-1, width), np.arange(1, count + 1) * steps, context)
        moves = (values.reshape(chunks.shape) - context[:, -1:]) / self._unit
        return self._codebook.encode(moves - self._arrays["quantizer.offset"])

    def decode(self, levels: NDArray[np.float64]) -> NDArray[np.float64]:
        """[H, D]. An open level adds no motion, and an open step repeats the one before it."""
        if self._codebook is not None:
            moves = self._codebook.decode(np.nan_to_num(levels).astype(np.int64).T).reshape(self._origin.shape)
            return self._dimensions.outward(moves * self._unit + self._origin)
        steps, levels = len(self._origin), levels.ravel()[self._arrays["order"]]
        known = np.nan_to_num(levels)
        if len(known) > steps:
            known = known[:steps] / refinement(known[steps])
        values = self._arrays["over_time"] @ known @ self._arrays["over_dimensions"] + self._origin
        if self._levels_are_steps:
            last_known = np.maximum.accumulate(np.where(np.isnan(levels), 0, np.arange(steps)[:, None]))
            values = np.take_along_axis(values, last_known, axis=0)
        return self._dimensions.outward(values)

    def snapped(self, chunks: NDArray[np.float64]) -> NDArray[np.float64]:
        """A discrete value comes back from the caller's float32 slightly off, which a bound of 0 would refuse."""
        rows = chunks.reshape(-1, chunks.shape[-1])
        nearest = self._dimensions.outward(self._dimensions.ranked(rows))
        is_near = np.abs(nearest - rows) <= TOLERANCE * self._arrays["quantizer.unit"]
        return np.where(is_near & self._dimensions.is_discrete, nearest, rows).reshape(chunks.shape)

    def turned(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """An angle that lies outside the range goes by whole turns to its nearest side."""
        low, high = self._arrays["range"]
        middle = (low + high) / 2
        is_astray = self._dimensions.is_angle & ((values < low) | (values > high))
        return np.where(is_astray, middle + self._dimensions.difference(values, middle), values)
