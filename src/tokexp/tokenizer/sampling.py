"""The public names of sampling under a mask."""

from tokexp.actions.logits import ActionLogitsProcessor
from tokexp.actions.sampling import Cursor, Cursors, Placement

__all__ = ["ActionLogitsProcessor", "Cursor", "Cursors", "Placement"]
