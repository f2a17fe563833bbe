# Generated text: needs no files.
defaults:
  - override /tokenizer: byte
name: demo_text
