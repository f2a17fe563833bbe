import numpy as np
from numpy.typing import NDArray

_Int32 = NDArray[np.int32]
_Int64 = NDArray[np.int64]

JUMP_DIGITS: int
MAX_JUMP_ROWS: int

class Alphabet:
    def __init__(self, low: list[int], width: list[int], line: int) -> None: ...
    def spell(self, levels: _Int64, ends: _Int64, active: NDArray[np.bool_], trim: bool) -> tuple[_Int32, _Int64]: ...
    def read(self, cells: _Int32, ends: _Int64, steps: int) -> tuple[_Int64, _Int64]: ...
