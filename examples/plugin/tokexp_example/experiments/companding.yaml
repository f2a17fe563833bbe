# How does the μ-law's curve trade tokens against standing still?
defaults:
  - override /quantizer: mu_law
vocab_size: 1024
measures: [still_share]
data:
  chunk: 10
hydra:
  sweeper:
    params:
      quantizer.mu: 15,255
