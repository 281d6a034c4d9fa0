# @package _global_
# ResNet-18 and DeiT-Tiny.
defaults:
  - override /model@a: rn18
  - override /model@b: deit_tiny
