# The merges of tokenizer.path, cut at vocab_size.
name: pretrained
atomizers: {text: pretrained}
stages: [imported]
