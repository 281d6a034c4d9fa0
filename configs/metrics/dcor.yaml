# Distance correlation.
dcor: true
