# @package _global_
# Two independently trained ResNet-18s, which have a path.
defaults:
  - override /model@a: rn18
  - override /model@b: rn18_tv
