"""Writing a tokenizer in the format of another library."""

from tokexp.actions.export import export_processor
from tokexp.text.export import export_tokenizer

__all__ = ["export_processor", "export_tokenizer"]
