"""Plain values and arrays: the one form in which fitted state is stored and cached. It never holds a pickle."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import reading
from tokexp.files import atomic_file

_VALUES = "values.json"


@dataclass(frozen=True)
class Bundle:
    values: dict[str, Any] = field(default_factory=dict)  # anything JSON can hold
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    @staticmethod
    def nest(**parts: "Bundle") -> "Bundle":
        return Bundle(
            {name: part.values for name, part in parts.items()},
            {f"{name}.{key}": array for name, part in parts.items() for key, array in part.arrays.items()},
        )

    def part(self, name: str) -> "Bundle":
        """The inverse of `nest`."""
        prefix = f"{name}."
        arrays = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
        return Bundle(self.values[name], arrays)

    def save(self, path: Path, *, durable: bool = True) -> None:
        members: dict[str, Any] = {_VALUES: np.frombuffer(json.dumps(self.values).encode(), np.uint8), **self.arrays}
        if objects := [name for name, array in members.items() if array.dtype.hasobject]:
            raise ValueError(f"Only a pickle could hold the arrays {objects}.")  # savez refuses only from numpy 2.2
        with atomic_file(path, durable=durable) as file:
            np.savez(file, **members)

    @staticmethod
    def load(path: Path) -> "Bundle":
        with reading(path):
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in archive.files}
            return Bundle(json.loads(arrays.pop(_VALUES).tobytes()), arrays)
