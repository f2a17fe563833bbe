"""How much more probable a model finds a string because it has a token of its own.

The design is that of Lesci et al., "Causal Estimation of Tokenisation Bias", 2025.
"""
