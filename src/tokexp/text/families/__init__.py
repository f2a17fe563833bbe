"""The tokenizers of text that are trained here."""
