# Which family needs the fewest tokens for the same robot actions?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      tokenizer: set_bpe,spatial,flat_bpe,rollout
      vocab_size: 1024,2048
