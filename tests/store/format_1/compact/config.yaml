vocab_size: 300
lookahead: null
threads: null
seed: 0
cache: false
repeats: 1
data:
  name: demo
  path: null
  test_path: null
  holdout: 0.1
  key: null
  columns: null
  episode_column: null
  chunk: 10
  stride: 4
  unit: line
quantizer:
  name: dct
  tolerance: 0.02
  order: 1
  grid: 2.0
  scale: 12.0
  learn_basis: true
  rotate: true
  layout: by_dimension
  trim_zeros: true
  rare_share: 0.0005
  max_atoms: 200
tokenizer:
  name: flat_bpe
  atomizers:
    cells: flat
  stages:
  - adjacent
  default_lookahead: null
  min_count: 1
  spatial_vocab_size: null
  candidates: 10
  pattern: '''(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+'
  special_tokens: []
  phrase_from: null
  coverage: 0.9995
  min_frequency: 20
  path: null
encoder:
  name: search
  token_cost: null
  beam: 4
analysis:
  window: 10
  min_count: null
  bias:
    scorer: null
    order: 3
    min_occurrences: 5
wandb:
  mode: disabled
  project: tokexp
  entity: null
  tags: []
  timeout: 60
