# DeiT-Tiny/16, trained on ImageNet.
source: timm
name: deit_tiny_patch16_224.fb_in1k
family: ViT
