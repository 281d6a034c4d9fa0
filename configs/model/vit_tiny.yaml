# ViT-Tiny/16, trained on ImageNet-21k and tuned on ImageNet.
source: timm
name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
family: ViT
