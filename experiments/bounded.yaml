# How few tokens keep every action within quantizer.tolerance?
# Set data.chunk to the steps that your policy emits at once.
defaults:
  - override /quantizer: delta
  - override /tokenizer: flat_bpe
  - override /encoder: search
vocab_size: 1024
data:
  chunk: 30
  stride: 4
quantizer:
  tolerance: 0.08
  grid: 1.5
  layout: by_dimension
  trim_zeros: true
