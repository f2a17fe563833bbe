# @package _global_
# Generated text: needs no files.
defaults:
  - override /tokenizer: byte
data:
  name: demo_text
