# Merges sets of cells within a step only.
name: spatial
atomizers: {cells: set}
stages: [spatial]
