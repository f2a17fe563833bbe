vocab_size: 320
lookahead: null
threads: null
seed: 0
cache: false
repeats: 1
measures: []
objective: null
constraints: []
preset: null
data:
  name: text
  choice: text
  path: /tmp/inputs/train
  test_path: null
  test_sets: null
  parallel: false
  weights: null
  temperature: null
  holdout: 0.1
  key: null
  chunk: null
  stride: null
  sample: null
  columns: null
  episode_column: null
  dims: null
  split: null
  observation: null
  context: actions
  absolute: []
  unit: line
quantizer:
  name: delta
  choice: delta
  layout: grid
  trim_zeros: false
  rare_share: 0.0005
  max_atoms: null
  discrete: []
  angles: []
  tolerance: 0.02
  max_error: null
  grid: 2.0
  order: 1
  scale: 10.0
  learn_basis: false
  rotate: false
  tokens: null
tokenizer:
  name: unigram
  choice: unigram
  atomizers:
    text: unigram
  stages: []
  default_lookahead: null
  path: null
  min_count: 1
  spatial_vocab_size: null
  candidates: 10
  special_tokens:
  - <e>
  bos: null
  eos: null
  pad: null
  normalizer: null
  pattern: o200k
  min_frequency: 20
  coverage: 0.9995
  phrase_from: null
encoder:
  name: merges
  choice: merges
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
