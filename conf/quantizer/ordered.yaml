# Each chunk as exactly quantizer.tokens ids, from coarse to fine. It promises no bound.
name: ordered
