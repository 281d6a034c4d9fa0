# @package _global_
# ResNet-50 and ViT-Tiny.
defaults:
  - override /model@a: rn50
  - override /model@b: vit_tiny
