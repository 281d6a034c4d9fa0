# GPT-2, a causal language model of 124M parameters.
source: hf
name: openai-community/gpt2
