# @package _global_
# ViT-Tiny and DeiT-Tiny: one architecture, so they have a path.
defaults:
  - override /model@a: vit_tiny
  - override /model@b: deit_tiny
