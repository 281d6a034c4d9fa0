# All nine measures.
cka: true
procrustes: true
cka_debiased: true
cka_rbf: true
svcca: true
pwcca: true
rsa: true
mutual_knn: true
dcor: true
