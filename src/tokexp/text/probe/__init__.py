"""The probe of text tokenizers: a small transformer that is trained on their ids, and judged in bits per byte."""
