"""Grids, images, transforms, point sets, errors, progress and threads."""
