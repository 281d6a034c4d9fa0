# @package _global_
# GPT-2 and its distilled copy, on text.
defaults:
  - override /model@a: gpt2
  - override /model@b: distilgpt2
