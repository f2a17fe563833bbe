# How much more probable does an n-gram model find a string because it got a token of its own, at each cutoff?
# For text, add: data=text data.path=... vocab_size=2000,4000,8000
data:
  holdout: 0.2
analysis:
  bias:
    scorer: ngram
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vocab_size: 512,768,1024
