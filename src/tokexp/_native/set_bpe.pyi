from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tokexp._native import _Training

_Values: TypeAlias = NDArray[np.signedinteger[Any]]
_Longs: TypeAlias = NDArray[np.int64]
_Progress: TypeAlias = Callable[[int], None] | None

class TiledSteps: ...

class Options:
    def __init__(
        self, limit: int, min_count: int = 1, threads: int = 1, cores: int = 1, shards: int = 0, rules: int = 0
    ) -> None: ...

class Codec:
    def __init__(self, bins: _Longs, rules: _Longs, /) -> None: ...
    def encode(self, values: _Values, ends: _Longs, threads: int, /) -> tuple[NDArray[np.int32], _Longs]: ...
    def decode(
        self,
        ids: NDArray[np.int32],
        ends: _Longs,
        active: NDArray[np.bool_],
        threads: int,
        approve_bytes: Callable[[int], None],
        /,
    ) -> tuple[NDArray[np.int32], _Longs]: ...
    def token_cells(self, token: int, /) -> NDArray[np.int32]: ...

def has_wide_vectors() -> bool: ...
def check_cells(values: _Values, ends: _Longs, bins: _Longs, threads: int, /) -> None: ...
def train_spatial(
    values: _Values,
    ends: _Longs,
    bins: _Longs,
    rules: _Longs,
    options: Options,
    progress: _Progress,
    tiled: TiledSteps | None = None,
) -> _Training: ...
def train_temporal(
    values: _Values,
    ends: _Longs,
    bins: _Longs,
    rules: _Longs,
    options: Options,
    progress: _Progress,
    lookahead: int,
    tiled: TiledSteps | None = None,
) -> _Training: ...
