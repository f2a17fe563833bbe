# Which pattern and mixture serve all languages, and how evenly?
# For your own text, add: data.path=train/ data.test_sets=test/ vocab_size=32000
# Each entry of either folder is a language. If the test sets are not translations of each other, add data.parallel=false.
defaults:
  - override /data: multilingual
vocab_size: 2048
data:
  parallel: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      tokenizer.pattern: gpt2,cl100k,o200k
      data.temperature: 1,3
