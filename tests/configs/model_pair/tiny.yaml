# @package _global_
# Two tiny networks.
defaults:
  - override /model@a: tiny_cnn
  - override /model@b: tiny_vit
