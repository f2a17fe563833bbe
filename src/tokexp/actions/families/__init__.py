"""The tokenizers of cells, and the stages that only they have."""
