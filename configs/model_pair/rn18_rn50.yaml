# @package _global_
# ResNet-18 and ResNet-50: the paper's first case.
defaults:
  - override /model@a: rn18
  - override /model@b: rn50
