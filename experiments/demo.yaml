# How do vocabulary size, lookahead and threads change Set-BPE on generated robot motion?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vocab_size: 512,1024
      lookahead: 2,8
      threads: 1,2
