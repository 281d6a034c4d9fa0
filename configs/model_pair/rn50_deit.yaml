# @package _global_
# ResNet-50 and DeiT-Tiny.
defaults:
  - override /model@a: rn50
  - override /model@b: deit_tiny
