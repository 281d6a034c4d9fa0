# DistilGPT-2: six blocks, distilled from GPT-2.
source: hf
name: distilbert/distilgpt2
