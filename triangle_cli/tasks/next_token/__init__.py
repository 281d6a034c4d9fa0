"""Predicting the next token of running text."""
