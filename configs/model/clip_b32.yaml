# The image tower of OpenAI's CLIP ViT-B/32.
source: open_clip
name: ViT-B-32-quickgelu/openai
family: VLM
