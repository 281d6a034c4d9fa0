# @package _global_
# The four small models, 128 images a tier and five levels: minutes on two cores.
defaults:
  - override /sparsity: coarse

models: [rn18, rn50, vit_tiny, deit_tiny]
tier1:
  limit: 128
tier2:
  limit: 128
