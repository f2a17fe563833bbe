# How does held-out compression grow with the vocabulary?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vocab_size: 1024,2048,4096,8192
      seed: 0,1,2
