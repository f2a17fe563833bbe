# Whole words, with no merges.
name: word
atomizers: {text: words}
stages: []
min_frequency: 2
