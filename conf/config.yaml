# The keys and their defaults come from the typed schema in tokexp.settings; `tokexp --help` lists them.
defaults:
  - schema
  - _self_
  - tokenizer: set_bpe
  - quantizer: delta
  - encoder: merges
  - data: demo  # after tokenizer, so that text can change the default tokenizer
  - experiment: null

hydra:
  # The random ending keeps two starts in the same second apart.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}
