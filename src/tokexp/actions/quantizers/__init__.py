"""Real-valued actions to cells, and back."""

from tokexp.actions.quantizers.chunks import chunk_cells
from tokexp.actions.quantizers.fitting import fit

__all__ = ["chunk_cells", "fit"]
