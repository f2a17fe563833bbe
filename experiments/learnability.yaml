# From which tokens does a small policy learn best? It needs the extra `probe`.
# Set data.chunk to the steps that your policy emits at once.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: fast,set_bpe,bounded,compact,policy,binning
      measures: '[probe]'
