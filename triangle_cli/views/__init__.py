"""A view first plans its passes, and then turns them into tables."""
