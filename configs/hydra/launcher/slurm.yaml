# A Slurm array with a task per job. Needs the slurm extra.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
array_parallelism: 16
