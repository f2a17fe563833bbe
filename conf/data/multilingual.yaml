# @package _global_
# As data=text. Without data.path, generated text in four scripts, with parallel test sets.
defaults:
  - override /tokenizer: byte
data:
  name: multilingual
