# Merges neighbours in the row-major stream of cells.
name: flat_bpe
atomizers: {cells: flat}
stages: [adjacent]
