# How few tokens give a low RMSE, as set by quantizer.scale?
# Set data.chunk to the steps that your policy emits at once.
defaults:
  - override /quantizer: dct
  - override /tokenizer: flat_bpe
  - override /encoder: search
vocab_size: 1024
data:
  chunk: 30
  stride: 4
  sample: 500000
quantizer:
  scale: 12
  learn_basis: true
  rotate: true
  layout: by_dimension
  trim_zeros: true
