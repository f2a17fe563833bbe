"""Real-valued actions to cells, and back."""

from tokexp.quantizers.chunks import chunk_cells
from tokexp.quantizers.fitting import fit

__all__ = ["chunk_cells", "fit"]
