"""One file per pruning method, that defines `prepare(weights, ...) -> Pruner`.

Its further parameters declare what it uses, which is then part of its passes' keys: `seed`,
`calibration`, and `pattern` for N:M sparsity.

`prepare` does the work that all levels share, and every calibration pass. The pruner takes a level,
and returns new tensors for those that the method covers.
"""
