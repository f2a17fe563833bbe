"""The probe of action tokenizers: a small policy that is trained on their ids, and judged by its decoded chunks."""
