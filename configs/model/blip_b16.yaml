# The image tower of BLIP ViT-B/16, at 384 pixels. It has no head.
source: hf
name: Salesforce/blip-image-captioning-base
family: VLM
