# @package _global_
# UTF-8 text, JSON Lines or Parquet, from data.path.
defaults:
  - override /tokenizer: byte
data:
  name: text
