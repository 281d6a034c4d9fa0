# @package _global_
# ResNet-18 and ViT-Tiny: the paper's second case.
defaults:
  - override /model@a: rn18
  - override /model@b: vit_tiny
