# No pruning: rounds the weights to 8, 6, 5, 4 and 3 bits.
method: quantize
bits: [8, 6, 5, 4, 3]
