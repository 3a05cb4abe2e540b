"""Speckle mixtures, tissue maps and window statistics."""
