# An untrained ViT of three blocks.
source: timm
name: vit_tiny_patch16_224
label: vit
family: ViT
pretrained: false
options: {img_size: 32, patch_size: 8, depth: 3, embed_dim: 24}
