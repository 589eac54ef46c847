"""Label readers and training crops."""
