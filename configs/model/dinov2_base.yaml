# DINOv2 ViT-B/14, self-supervised. It has no head.
source: hf
name: facebook/dinov2-base
family: VLM # as the paper groups it
