# Which ids does a policy learn well? A fixed number for each chunk, from coarse to fine, with no bound on the error.
# Set data.chunk to the steps that your policy emits at once.
defaults:
  - override /quantizer: ordered
  - override /tokenizer: none
vocab_size: 1024
data:
  chunk: 30
  sample: 500000
