# How many merges around the cutoff survive the filter, as the window widens?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vocab_size: 2048,4096
      analysis.window: 64,256,1024
