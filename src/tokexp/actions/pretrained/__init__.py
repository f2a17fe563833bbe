"""FAST+ and its like: the recipe `quantizer=fast`, with the vocabulary of a saved FAST processor."""
