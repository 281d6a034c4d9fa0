"""Runs a model on a few samples to learn its layers, their axes and their tokens."""
