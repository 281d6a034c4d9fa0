# CKA with a Gaussian kernel.
cka_rbf: true
