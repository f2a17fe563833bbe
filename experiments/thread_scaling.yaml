# How much faster is training on more threads, and do all thread counts give the same merges?
repeats: 5
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      threads: 1,2,4,8
