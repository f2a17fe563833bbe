# How many steps should one Set-BPE token span, at each vocabulary size?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vocab_size: 2048,4096
      lookahead: 1,2,4,8,16
