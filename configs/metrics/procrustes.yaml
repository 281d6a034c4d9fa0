# The cosine after the best rotation.
procrustes: true
