vocab_size: 200
lookahead: null
threads: null
seed: 0
cache: false
repeats: 1
data:
  name: demo_text
  path: null
  test_path: null
  holdout: 0.1
  key: null
  columns: null
  episode_column: null
  chunk: null
  stride: null
  unit: line
quantizer:
  name: delta
  tolerance: 0.02
  order: 1
  grid: 2.0
  scale: 10.0
  learn_basis: false
  rotate: false
  layout: grid
  trim_zeros: false
  rare_share: 0.0005
  max_atoms: null
tokenizer:
  name: subword
  atomizers:
    text: characters
  stages:
  - adjacent
  - phrases
  default_lookahead: null
  min_count: 95
  spatial_vocab_size: null
  candidates: 10
  pattern: '''(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+'
  special_tokens: []
  phrase_from: null
  coverage: 0.9995
  min_frequency: 20
  path: null
encoder:
  name: merges
  token_cost: null
  beam: 4
analysis:
  window: 40
  min_count: null
  bias:
    scorer: ngram
    order: 3
    min_occurrences: 5
wandb:
  mode: disabled
  project: tokexp
  entity: null
  tags: []
  timeout: 60
