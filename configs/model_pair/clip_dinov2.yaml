# @package _global_
# CLIP and DINOv2.
defaults:
  - override /model@a: clip_b32
  - override /model@b: dinov2_base
