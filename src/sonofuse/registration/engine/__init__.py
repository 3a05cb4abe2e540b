"""What all methods share: features, similarities, and the rigid and B-spline fits."""
