from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tokexp._native.text import Split

_Longs: TypeAlias = NDArray[np.int64]

def root_steps(
    kinds: _Longs, ends: _Longs, widths: _Longs, offsets: NDArray[np.int32], shape_ends: _Longs, /
) -> _Longs: ...
def word_sizes(split: Split, data: bytes, ends: _Longs, /) -> _Longs: ...
