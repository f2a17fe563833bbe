vocab_size: 400
lookahead: null
threads: null
seed: 0
cache: false
repeats: 1
measures: []
objective: null
constraints: []
preset: compact
data:
  name: demo
  choice: demo
  path: null
  test_path: null
  test_sets: null
  parallel: false
  weights: null
  temperature: null
  holdout: 0.1
  key: null
  chunk: 8
  stride: 4
  sample: 500000
  columns: null
  episode_column: null
  dims:
  - 0
  - 4
  - 6
  split: null
  observation: null
  context: observation.state
  absolute:
  - gripper
  unit: line
quantizer:
  name: dct
  choice: dct
  layout: by_dimension
  trim_zeros: true
  rare_share: 0.0005
  max_atoms: null
  discrete:
  - gripper
  angles:
  - wrist_roll
  tolerance: 0.02
  max_error:
  - 0.02
  - 0.02
  - 0.0
  grid: 2.0
  order: 1
  scale: 12.0
  learn_basis: true
  rotate: true
  tokens: null
tokenizer:
  name: flat_bpe
  choice: flat_bpe
  atomizers:
    cells: flat
  stages:
  - adjacent
  default_lookahead: null
  path: null
  min_count: 1
  spatial_vocab_size: null
  candidates: 10
  special_tokens: []
  bos: null
  eos: null
  pad: null
  normalizer: null
  pattern: '''(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+'
  min_frequency: 20
  coverage: 0.9995
  phrase_from: null
encoder:
  name: search
  choice: search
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
probe:
  updates: 600
  seeds: 3
  size: 64
  device: cpu
  env: null
  episodes: 50
