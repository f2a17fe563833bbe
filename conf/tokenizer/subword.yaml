# BPE over characters, with a word-end mark and <unk>.
name: subword
atomizers: {text: characters}
stages: [adjacent, phrases]
min_count: 95
