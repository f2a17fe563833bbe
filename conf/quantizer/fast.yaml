# The FAST recipe (Pertsch et al., 2025), with tokenizer=flat_bpe: rounded DCT coefficients, low frequencies first,
# in one alphabet that all dimensions share and that holds every level seen in training.
name: fast
layout: by_step
rare_share: 0
