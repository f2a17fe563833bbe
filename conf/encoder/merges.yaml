# Quantize, then replay the merges.
name: merges
