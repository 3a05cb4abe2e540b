"""Models of anatomy: finding an organ, mapping its edges, and training."""
