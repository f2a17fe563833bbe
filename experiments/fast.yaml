# A baseline: the FAST recipe (Pertsch et al., 2025). Set data.chunk to the steps that your policy emits at once.
defaults:
  - override /quantizer: fast
  - override /tokenizer: flat_bpe
vocab_size: 1024
data:
  chunk: 30
  stride: 4
