# Rounded DCT coefficients of each chunk.
name: dct
