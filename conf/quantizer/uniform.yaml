# Values on a grid, within quantizer.tolerance.
name: uniform
