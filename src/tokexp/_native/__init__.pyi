# The types of the extension module, which is built from native/bindings. This folder holds no code.
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import actions as actions
from . import adjacent as adjacent
from . import bias as bias
from . import runtime as runtime
from . import set_bpe as set_bpe
from . import text as text

# Rows of (left, right, offset, count, gain), the stop reason, the size of the team, and the counters.
_Training: TypeAlias = tuple[NDArray[np.int64], str, int, dict[str, float]]
