"""Fusion: aligning an echo with a scan, and carrying things between the two."""
