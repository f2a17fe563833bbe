# Byte-level BPE.
name: byte
atomizers: {text: bytes}
stages: [adjacent, phrases]
