# Two local workers, which share out the cores and GPUs. Needs the joblib extra.
defaults:
  - joblib

n_jobs: 2
batch_size: 1
