"""Log-average miss rate."""
