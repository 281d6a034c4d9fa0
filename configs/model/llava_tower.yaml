# LLaVA-1.5's frozen tower, CLIP ViT-L/14 at 336 pixels, up to the block that LLaVA reads.
source: hf
name: openai/clip-vit-large-patch14-336
family: VLM
layers: ["encoder.layers.?", "encoder.layers.1?", "encoder.layers.2[0-2]"]
