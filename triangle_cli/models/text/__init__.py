"""Causal language models, text encoders and text classifiers from transformers."""
