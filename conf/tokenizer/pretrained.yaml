# The merges of tokenizer.path, cut at vocab_size. For actions, that is a FAST processor such as FAST+.
name: pretrained
atomizers: {text: pretrained, cells: fast}
stages: [imported]
