# Quantized actions: an .npz with cells, episode_ends and bins.
name: cells
