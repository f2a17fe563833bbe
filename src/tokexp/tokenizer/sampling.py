"""The public names of sampling under a mask."""

from tokexp.actions.sampling import Cursor, Placement

__all__ = ["Cursor", "Placement"]
