# Projection-weighted canonical correlation.
pwcca: true
