# Merges sets of cells: within a step, then across up to `lookahead` steps.
name: set_bpe
atomizers: {cells: set}
stages: [spatial, temporal]
default_lookahead: 8
