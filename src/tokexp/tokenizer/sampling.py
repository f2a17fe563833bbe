"""The public names of sampling under a mask."""

from tokexp.actions.sampling import Cursor, Cursors, Placement

__all__ = ["Cursor", "Cursors", "Placement"]
