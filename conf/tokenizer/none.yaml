# Merges nothing: each cell or byte is a token.
name: none
atomizers: {cells: flat, text: bytes}
stages: []
