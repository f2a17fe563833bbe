# Merges neighbours, choosing each rule by trial runs of `lookahead` merges.
name: rollout
atomizers: {cells: flat, text: bytes}
stages: [rollout]
default_lookahead: 100
