# CKA and Procrustes.
cka: true
procrustes: true
