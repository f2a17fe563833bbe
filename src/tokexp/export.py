"""Writing a text tokenizer in the format of another library."""

from tokexp.text.export import export_tokenizer

__all__ = ["export_tokenizer"]
