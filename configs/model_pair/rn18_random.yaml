# @package _global_
# ResNet-18, trained and untrained.
defaults:
  - override /model@a: rn18
  - override /model@b: rn18_random
