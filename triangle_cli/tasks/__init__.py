"""What models predict, and how their predictions are scored."""
